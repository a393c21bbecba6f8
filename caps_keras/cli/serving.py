"""The process that serves the page."""

import importlib.util
import os
import shutil
import signal
import tempfile
import threading
from pathlib import Path

from caps_keras.errors import InputError
from caps_keras.progress import create_console


def serve_model(model: Path, port: int | None, known_threshold: float) -> None:
    """Runs until the process is interrupted or terminated, and then deletes the uploads."""
    if not importlib.util.find_spec("gradio"):
        raise InputError('serve needs Gradio. Run `pip install ".[app]"` in the clone.')
    import numpy as np

    from caps_keras.app.handlers import Handlers
    from caps_keras.inference.model_files import list_examples
    from caps_keras.inference.predictor import Predictor

    handlers = Handlers(Predictor(model, known_threshold))
    handlers.recognizer.recognize_frame(np.zeros((8, 8, 3), "uint8"))  # compiles before the first frame
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="caps-keras-") as directory:
        # Gradio serves the whole of this directory, and by default shares it with other programs.
        os.environ.update(GRADIO_TEMP_DIR=directory, GRADIO_ANALYTICS_ENABLED="False")
        from caps_keras.app.page import create_page, launch_page

        examples = [Path(shutil.copy(file, directory)) for file in list_examples(model)]
        url = launch_page(create_page(handlers, examples), port, directory)
        create_console().print(f"Open {url} in a browser. Ctrl-C stops the server.")
        threading.Event().wait()
