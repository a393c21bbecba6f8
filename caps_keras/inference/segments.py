"""From the labels of a video's frames to runs of one label, and to spelled text."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from caps_keras.skeleton import NO_HAND

# A sign counts once it is held for this long. Another label that is shorter than the gap does not end it.
HOLD_SECONDS, GAP_SECONDS = 0.7, 0.25
BACKSPACE = "\b"
COMMANDS = {"space": " ", "del": BACKSPACE, "delete": BACKSPACE, "nothing": ""}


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
        return row.path, "" if row.is_known is False and row.label != NO_HAND else row.label, row.is_known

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
    """Types each sign that is held steady, once. A frame's label lasts until the next frame."""

    # The last frame's label and when its run began, and the same for the sign that is being held.
    _current: tuple[str | None, float] = (None, -math.inf)
    _held: tuple[str | None, float] = (None, -math.inf)
    _last_seen: float = -math.inf
    _is_typed: bool = False

    @property
    def progress(self) -> float:
        """From 0 to 1: how near the held sign is to being typed."""
        return min(1, (self._last_seen - self._held[1]) / HOLD_SECONDS) if self._held[0] else 0

    def add_frame(self, label: str | None, time: float) -> str:
        """`label` is None if the frame is unknown. Returns the character that is typed now, if any."""
        previous = self._current
        if label != previous[0]:
            self._current = label, time
        if previous[0] != self._held[0]:
            if time - self._last_seen <= GAP_SECONDS:
                return ""
            self._held, self._is_typed = previous, False
        self._last_seen = time
        if self._is_typed or self.progress < 1 - 1e-6 or not previous[0]:
            return ""
        self._is_typed = True
        return COMMANDS.get(previous[0].lower(), previous[0])


def apply_keys(keys: Iterable[str]) -> str:
    """The text that the results of `Speller.add_frame` leave."""
    return functools.reduce(lambda text, key: text[:-1] if key == BACKSPACE else text + key, keys, "")
