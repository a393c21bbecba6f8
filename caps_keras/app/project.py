"""The examples that a user records on the page, as class directories that `train` reads."""

import re
import threading
import unicodedata
from collections import defaultdict
from pathlib import Path

import pandas as pd
from PIL import Image

from caps_keras import files
from caps_keras.datasets.labels import fold_label
from caps_keras.datasets.readers.directories import is_unlabelled_name
from caps_keras.datasets.readers.listing import SYSTEM_NAMES, has_image_suffix, list_entries
from caps_keras.errors import InputError

GROUPS_FILE, GROUP_COLUMNS = "recordings.csv", ["path", "recording_id"]
MAX_NAME_LENGTH = 40
# A recording's id, and the frame's index in it.
EXAMPLE_NAME = re.compile(r"(r[0-9a-z]{1,32})-\d+\.jpg")
RESERVED_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|\..*|~\$.*|.*\.", re.IGNORECASE)


class Project:
    """Every path is looked up in a listing of `directory`, so that no request can name another file."""

    def __init__(self, directory: Path) -> None:
        self.directory, self._lock = directory.expanduser().absolute(), threading.RLock()
        # Hidden, so that `train` does not take it for a class.
        self.model_file = self.directory / ".model" / "model.keras"

    def list_examples(self) -> dict[str, list[str]]:
        """The file names in each class."""
        classes = [x for x in list_entries(self.directory) if x.is_dir()] if self.directory.is_dir() else []
        return {x.name: [y.name for y in list_entries(Path(x)) if has_image_suffix(y.name)] for x in classes}

    def get_path(self, class_name: str, example: str | None = None) -> Path:
        examples = self.list_examples().get(class_name)
        if examples is None or (example is not None and example not in examples):
            raise InputError(f"The project has no {'class' if examples is None else 'example'} of that name.")
        return self.directory / class_name / (example or "")

    def add_class(self, name: str) -> None:
        name = " ".join(unicodedata.normalize("NFC", name).split())
        if not 0 < len(name) <= MAX_NAME_LENGTH or re.search(r'[\\/:*?"<>|\x00-\x1f]', name):
            raise InputError(f'A name has 1 to {MAX_NAME_LENGTH} characters, and none of \\ / : * ? " < > |.')
        if (
            RESERVED_NAME.fullmatch(name)
            or name.lower() in {*SYSTEM_NAMES, GROUPS_FILE}
            or is_unlabelled_name(name)
        ):
            raise InputError(f"{name} cannot be the name of a class's directory. Choose another.")
        if fold_label(name) in map(fold_label, self.list_examples()):
            raise InputError(f"The project already has the class {name}.")
        (self.directory / name).mkdir(parents=True)

    def add_example(self, class_name: str, recording: str, image: Image.Image) -> None:
        with self._lock:
            directory = self.get_path(class_name)
            index = max(
                (
                    int(x.stem.rpartition("-")[2])
                    for x in directory.iterdir()
                    if EXAMPLE_NAME.fullmatch(x.name)
                ),
                default=0,
            )
            if not EXAMPLE_NAME.fullmatch(name := f"{recording}-{index + 1}.jpg"):
                raise InputError(f"{recording!r} is not the id of a recording.")
            with files.write_atomically(directory / name) as temporary:
                image.save(temporary, quality=92)
            self.write_groups()

    def delete(self, class_name: str, example: str | None = None) -> None:
        """One example, or a class that has none left."""
        with self._lock:
            path = self.get_path(class_name, example)
            if example is None and any(path.iterdir()):
                raise InputError(f"{class_name} still has files. Delete its examples first.")
            path.unlink() if example else path.rmdir()
            self.write_groups()

    def write_groups(self) -> None:
        """A group for each recording, unless it is all of its class: a split must then cut it."""
        rows, file = [], self.directory / GROUPS_FILE
        if file.exists() and not file.read_bytes().startswith(",".join(GROUP_COLUMNS).encode()):
            raise InputError(f"{file} is not the page's own. Rename it, or choose another project.")
        for class_name, examples in self.list_examples().items():
            recordings = defaultdict(list)
            for example in examples:
                recordings[match[1] if (match := EXAMPLE_NAME.fullmatch(example)) else ""].append(example)
            rows += [
                (f"./{class_name}/{x}", key)
                for key, names in recordings.items()
                for x in names
                if key and len(recordings) > 1
            ]
        if rows:
            table = pd.DataFrame(rows, columns=GROUP_COLUMNS)
            files.write_text(file, table.to_csv(index=False))
        else:
            file.unlink(missing_ok=True)
