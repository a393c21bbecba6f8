"""From the labels of a video's frames to runs of one label, and to spelled text."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

# A sign counts once it is held for this long. Another label that is shorter than the gap does not end it.
HOLD_SECONDS, GAP_SECONDS = 0.7, 0.25
COMMANDS = ("space", "del", "delete", "nothing")


class Row(NamedTuple):
    """A row of `predict`. A still image has no `time`."""

    path: str
    label: str
    score: float
    is_known: bool | None
    time: float | None


class Segment(NamedTuple):
    """`score` is the mean over the frames. `start` and `end` are the times of the first and of the last."""

    path: str
    label: str
    score: float
    is_known: bool | None
    start: float | None
    end: float | None


def merge_segments(rows: Iterable[Row]) -> Iterator[Segment]:
    """`rows` has one row a frame. Unknown frames form runs of their own, without a label."""

    def get_key(row: Row) -> tuple[str, str, bool | None]:
        return row.path, "" if row.is_known is False else row.label, row.is_known

    for (path, label, is_known), run in itertools.groupby(rows, get_key):
        count, total, start = 0, 0.0, None
        for row in run:
            count, total, start = count + 1, total + float(row.score), start if count else row.time
        yield Segment(path, label, total / count, is_known, start, row.time)


def is_alphabet(class_names: Sequence[str]) -> bool:
    """Whether each class is one character or one of `COMMANDS`."""
    return all(len(name) == 1 or name.lower() in COMMANDS for name in class_names)


@dataclasses.dataclass
class Speller:
    """Adds each sign that is held steady to `text`, once."""

    text: str = ""
    _label: str | None = None
    _start: float = 0
    _last_seen: float = 0
    _is_applied: bool = True

    def add_frame(self, label: str | None, time: float) -> None:
        """`label` is None if the frame is unknown."""
        if label != self._label and time - self._last_seen > GAP_SECONDS:
            self._label, self._start, self._is_applied = label, time, False
        if label != self._label:
            return
        self._last_seen = time
        if label and not self._is_applied and time - self._start >= HOLD_SECONDS:
            self._is_applied = True
            if label.lower() in ("del", "delete"):
                self.text = self.text[:-1]
            else:
                self.text += {"space": " ", "nothing": ""}.get(label.lower(), label)
