"""Unpacking a `.zip` file into the cache."""

import shutil
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from caps_keras.datasets.decoding import cache, lazy
from caps_keras.errors import InputError

MAX_UNPACKED_BYTES, MAX_MEMBER_COUNT = 200 * 2**30, 5_000_000
# Images hardly compress. A large archive that unpacks to more than this multiple of its size is no data set.
MAX_RATIO, MIN_CHECKED_BYTES = 200, 2**30


def unpack_zip(file: Path) -> Path:
    """The directory with the members of `file`. They are unpacked again only when it changes."""

    def write_entry(directory: Path) -> None:
        with zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
            members = archive.infolist()
            size, free = sum(member.file_size for member in members), shutil.disk_usage(directory).free
            limit = min(MAX_UNPACKED_BYTES, free, max(MIN_CHECKED_BYTES, MAX_RATIO * file.stat().st_size))
            if size > limit or len(members) > MAX_MEMBER_COUNT:
                raise ValueError(
                    f"it has {len(members):,} files of {size / 2**30:,.1f} GiB. The limits for it are "
                    f"{MAX_MEMBER_COUNT:,} files and {limit / 2**30:,.1f} GiB"
                )
            for member in members:
                if (path := PureWindowsPath(member.filename)).anchor or ".." in path.parts:
                    raise ValueError(f"its member {member.filename} lies outside the target directory")
                member.filename = member.filename.replace("\\", "/")
            archive.extractall(directory / "files", members)

    try:
        request, state = ("zip", str(file)), lazy.get_file_states([file])
        return cache.open_entry(
            request, state, write_entry, lambda entry: (entry / "files").resolve(strict=True)
        )
    except (OSError, ValueError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Cannot unpack {file}: {error}. Unpack it yourself, and pass its directory."
        ) from error
