"""Process-wide settings, which a command may make and the library may not."""

import contextlib
import ctypes
import gc
import importlib.util
import logging
import os
import platform
import re
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import typer

from caps_keras.errors import InputError
from caps_keras.progress import create_console, suppress_stderr

# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
# Keras imports these if they are installed, for features that no command uses.
KERAS_INTEGRATIONS = ("IPython", "cv2", "huggingface_hub", "matplotlib", "pandas", "scipy.signal", "sklearn")


def prepare_process() -> None:
    """Call before Keras is imported."""
    for name in ("TF_CPP_MIN_LOG_LEVEL", "GLOG_minloglevel"):
        os.environ.setdefault(name, "3")
    for name in ("tensorflow", "absl", "urllib3.connectionpool"):
        logging.getLogger(name).addFilter(lambda record: record.levelno >= logging.ERROR)
    installed = [name for name in ("tensorflow", "jax", "torch") if importlib.util.find_spec(name)]
    if installed and installed[0] != "tensorflow":
        os.environ.setdefault("KERAS_BACKEND", installed[0])
    if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
        # TensorFlow turns oneDNN on only for CPUs with AVX-512, but it is faster with AVX2 too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    _keep_freed_memory()
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _BackendFinder())


class _BackendFinder:
    """Makes Keras and TensorFlow load quickly and quietly, if a command needs them at all."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path, target) if name in ("keras", "tensorflow") else None
        if spec and spec.loader:
            spec.loader.exec_module = _speed_up_import()(spec.loader.exec_module)
        return spec  # type: ignore[no-any-return]


@contextlib.contextmanager
def _speed_up_import() -> Iterator[None]:
    """Without Keras's integrations and the garbage collector, which together take half of the time."""
    hidden, was_enabled = [name for name in KERAS_INTEGRATIONS if name not in sys.modules], gc.isenabled()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # importing None raises ImportError
    gc.disable()
    try:
        with suppress_stderr():
            yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
        for name in hidden:
            del sys.modules[name]


def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and each step then pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
            ctypes.CDLL(None).mallopt(option, value)


@contextlib.contextmanager
def _print_log() -> Iterator[None]:
    """The library's messages go to standard error, since standard output has the command's result."""
    logger, handler = logging.getLogger("caps_keras"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)


def print_error(error: Exception, context: typer.Context) -> None:
    """The library names a parameter as `name` or `name=value`. This shows the command's flag for it."""
    flags = {x.name: x.opts[0] for x in context.command.params if x.opts[0].startswith("--")}

    def replace_parameter(match: re.Match[str]) -> str:
        name, value = match.groups("")
        return f"{flags[name]} {value}".rstrip() if name in flags else match[0]

    message = re.sub(r'`(\w+)(?:="?([\w.]+)"?)?`', replace_parameter, str(error))
    create_console(stderr=True).print(f"Error: {message}")


@contextlib.contextmanager
def run_command(context: typer.Context, resumable: bool = False) -> Iterator[None]:
    """Prepare the process. End with a message, and no traceback, on an error in the user's input."""
    try:
        prepare_process()
        if directory := context.params.get("hand_models"):
            from caps_keras.datasets.hands import networks

            os.environ[networks.DIRECTORY_VARIABLE] = str(directory)
        with _print_log():
            yield
    except BrokenPipeError:  # Typer ends quietly on this one
        raise
    except (InputError, OSError) as error:
        print_error(error, context)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        create_console(stderr=True).print("Stopped." + " Run the same command to resume." * resumable)
        raise typer.Exit(130) from None
