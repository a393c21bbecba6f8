"""The options of `load` and `stream`."""

import dataclasses
import math
import re
from collections.abc import Sequence
from pathlib import PurePath

from caps_keras import checks
from caps_keras.errors import InputError

# The raw values that map to 0 and to 255.
type PixelRange = tuple[float, float]
RESIZE_RULES = ("pad", "crop", "stretch")
MAX_FPS = 240
PATTERN_OPTIONS = ("label_pattern", "group_pattern")
TABLE_OPTIONS = ("path_column", "label_column", "group_column", "part_column", "label_separator")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a source. An option that is None is inferred from the source.

    Attributes:
        label_pattern: A regular expression that captures the label from a file's name or relative path.
        group_pattern: The same for the group.
        path_column: The heading of a table's column of file paths or ids.
        label_column: The heading of its label column, or the comma-separated headings of its 0/1 columns.
        group_column: The heading of its group column, or `"none"`.
        label_separator: The text between several labels in one cell, or `"none"`.
        resize: `"pad"`, `"crop"` or `"stretch"`.
        pixel_range: The raw values (low, high) that map to 0 and 255 in images that are not 8-bit.
        fps: The frames a second that are taken from a video. 0 leaves videos out.
        legacy_decoding: Decode as version 0.2 did: JPEG files at full size, 16-bit values divided by 257, and
            dark arrays unscaled. Stored models that were trained that way set it.
        part_column: The heading of a table's column of train, validation and test, or `"none"`.
        exclude: Glob patterns of files and directories to leave out, matched from the right of a path.
        legacy_range: Select `pixel_range` as version 0.3 did. Resumed runs of that version set it.

    Raises:
        InputError: If a value has the wrong type or range, or a pattern is not a regular expression.

    Examples:
        >>> ReadOptions(group_pattern=r"hand(\\d)", pixel_range=(0, 4095)).pixel_range
        (0.0, 4095.0)
    """

    label_pattern: str | None = None
    group_pattern: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    label_separator: str | None = None
    resize: str | None = None
    pixel_range: PixelRange | None = None
    fps: float | None = None
    legacy_decoding: bool = False
    part_column: str | None = None
    exclude: str | Sequence[str] | None = None
    legacy_range: bool = False

    def __post_init__(self) -> None:
        for name in (*PATTERN_OPTIONS, *TABLE_OPTIONS):
            if (value := getattr(self, name)) is not None and not (isinstance(value, str) and value):
                raise InputError(f"`{name}` must be a non-empty string, not {value!r}.")
        for name in PATTERN_OPTIONS:
            try:
                re.compile(getattr(self, name) or "")
            except re.error as error:
                raise InputError(f"`{name}` is not a regular expression: {error}.") from None
        if self.fps is not None and not (isinstance(self.fps, int | float) and 0 <= self.fps <= MAX_FPS):
            raise InputError(f"`fps` must be a number from 0 to {MAX_FPS}, not {self.fps!r}.")
        globs = [self.exclude] if isinstance(self.exclude, str) else self.exclude or ()
        if not (
            isinstance(globs, list | tuple) and all(isinstance(x, str) and PurePath(x).parts for x in globs)
        ):
            raise InputError(f"`exclude` must be a glob pattern or a list of them, not {self.exclude!r}.")
        object.__setattr__(self, "exclude", tuple(globs))
        if self.resize is not None:
            checks.validate_choice("resize", self.resize, RESIZE_RULES)
        if self.pixel_range is not None:
            object.__setattr__(self, "pixel_range", _validate_pixel_range(self.pixel_range))

    @property
    def has_label_separator(self) -> bool:
        return self.label_separator not in (None, "none")

    def is_excluded(self, relative_path: PurePath) -> bool:
        """Whether `exclude` matches the path or one of its directories."""
        return any(
            x.match(glob) for glob in self.exclude or () for x in (relative_path, *relative_path.parents)
        )

    def reject_options(self, names: tuple[str, ...], reason: str) -> None:
        """Raise an `InputError` if one of the options `names` is set."""
        if name := next((name for name in names if getattr(self, name)), None):
            raise InputError(f"`{name}` does not apply: {reason}.")


def _validate_pixel_range(value: PixelRange) -> PixelRange:
    try:
        low, high = value
        if -math.inf < low < high < math.inf:
            return float(low), float(high)
    except (TypeError, ValueError):
        pass
    raise InputError(f"`pixel_range` must be two finite numbers with low < high, not {value!r}.")
