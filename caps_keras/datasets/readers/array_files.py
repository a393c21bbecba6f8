"""Files of arrays: an `.npz` archive, `.npy` files, and MNIST's idx format."""

import gzip
import math
import re
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil

from caps_keras.datasets.options import ReadOptions
from caps_keras.datasets.readers.arrays import read_arrays
from caps_keras.datasets.record import ImageData
from caps_keras.errors import InputError

IDX_NAME = re.compile(r"(.*?)(train|test|t10k)[-_](images|labels)[-.]idx\d[-.]ubyte(\.gz)?", re.IGNORECASE)


def list_array_files(files: Iterable[Path]) -> list[Path]:
    return [x for x in files if x.suffix.lower() in (".npy", ".npz") or IDX_NAME.fullmatch(x.name)]


def load_array_files(files: list[Path], options: ReadOptions) -> ImageData:
    """One `.npz` file, or files that hold an array each and are named as its keys would be."""
    is_archive = len(files) == 1 and files[0].suffix.lower() == ".npz"
    try:
        if not is_archive:
            return read_arrays(_read_files(files), options)
        with files[0].open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip
            _check_size(sum(_measure_member(archive.zip, x) for x in archive.zip.infolist()))
            return read_arrays(archive, options)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot use {files[0] if is_archive else files[0].parent}: {error}") from error


def _check_size(byte_count: int) -> None:
    if byte_count > (limit := psutil.virtual_memory().total // 3):
        raise ValueError(
            f"its arrays take {byte_count / 2**30:,.1f} GiB, and the limit is a third of the memory, "
            f"{limit / 2**30:.1f} GiB. Save the images as files, which are not held in memory."
        )


def _measure_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    if member.filename.endswith(".npy"):
        with archive.open(member) as file:
            is_first_version = np.lib.format.read_magic(file) == (1, 0)
            read_header = (
                np.lib.format.read_array_header_1_0
                if is_first_version
                else np.lib.format.read_array_header_2_0
            )
            shape, _, dtype = read_header(file)
        if math.prod(shape) * dtype.itemsize > member.file_size and not dtype.hasobject:
            raise ValueError(f"{member.filename} declares the shape {shape}, but holds fewer values.")
    return member.file_size


def _read_files(files: list[Path]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    names: dict[str, str] = {}
    for file in files:
        match = IDX_NAME.fullmatch(file.name)
        key = f"{match[2]}_{match[3]}".lower().replace("t10k", "test") if match else file.stem
        # A download can hold an idx file both packed and unpacked.
        name = match[1] if match else str(file)
        if names.setdefault(key, name) != name or file.suffix.lower() == ".npz":
            raise ValueError(
                f"it has arrays of several data sets, such as {file.name}. Pass one as the source."
            )
        if key not in arrays:
            arrays[key] = _read_idx(file) if match else np.load(file, mmap_mode="r", allow_pickle=False)
    _check_size(sum(array.nbytes for array in arrays.values()))
    return arrays


def _read_idx(path: Path) -> np.ndarray:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        if len(magic := file.read(4)) < 4 or magic[:3] != b"\0\0\x08":
            raise ValueError(f"{path.name} is not an idx file of unsigned bytes.")
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4").tolist()
        _check_size(byte_count := math.prod(shape))
        if len(content := file.read(byte_count)) < byte_count:
            raise ValueError(f"{path.name} is cut short.")
    return np.frombuffer(content, "uint8").reshape(shape)


def list_related_files(file: Path) -> list[Path]:
    """`file` if it is an `.npz` archive, or else the files of its kind and data set beside it."""

    def get_kind(path: Path) -> str:
        return match[1] if (match := IDX_NAME.fullmatch(path.name)) else path.suffix.lower()

    siblings = [] if file.suffix.lower() == ".npz" else list_array_files(sorted(file.parent.iterdir()))
    return [x for x in siblings if x.is_file() and get_kind(x) == get_kind(file)] or [file]
