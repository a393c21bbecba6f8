"""Writing files so that an interruption never leaves half of one."""

import contextlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from caps_keras.errors import InputError

TEMPORARY_PREFIX = ".partial-"


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it to `path` once it is written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=path.parent) as directory:
        yield (temporary := Path(directory, path.name))
        temporary.replace(path)


def get_directory_name(source: str) -> str:
    """A name for the directory of a source's results."""
    return re.sub(r"[^\w-]+", "-", Path(source).absolute().stem) or "data"


def abbreviate_path(path: str | os.PathLike[str]) -> str:
    """The path without the user's home directory, since reports get shared."""
    text, home = os.fspath(path), Path.home()
    return f"~/{Path(text).relative_to(home).as_posix()}" if Path(text).is_relative_to(home) else text


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}. Restore it from a backup, or start again.") from error
