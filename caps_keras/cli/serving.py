"""The process that serves the page."""

import contextlib
import importlib.util
import signal
import socket
from pathlib import Path

from caps_keras.errors import InputError
from caps_keras.progress import create_console

HOST, DEFAULT_PORTS = "127.0.0.1", range(7860, 7960)


def serve_model(model: Path, port: int | None, project: Path, known_threshold: float) -> None:
    """Runs until the process is interrupted or terminated."""
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise InputError('serve needs FastAPI and Uvicorn. Run `pip install ".[app]"` in the clone.')
    import uvicorn

    from caps_keras.app.project import Project
    from caps_keras.app.server import create_app

    with _listen([port] if port else list(DEFAULT_PORTS)) as listener:
        app = create_app(model, Project(project), known_threshold)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        if hasattr(signal, "SIGHUP"):  # as on SIGTERM, a request then ends, and deletes its upload
            signal.signal(signal.SIGHUP, server.handle_exit)
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        create_console().print(f"Open {url} in a browser. Ctrl-C stops the server.")
        server.run([listener])


def _listen(ports: list[int]) -> socket.socket:
    for port in ports:
        with contextlib.suppress(OSError):
            listener = socket.create_server((HOST, port))
            # Connections inherit it. Without it, each small response waits 40 ms for an acknowledgement.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return listener
    raise InputError(f"Port {ports[0]} is in use or not allowed. Choose another with `port`.")
