"""The error that commands show without a traceback, and what its messages share."""

from collections.abc import Sequence

MAX_NAMES = 12


class InputError(ValueError):
    """An argument, a file or a directory cannot be used. The message names it and the cause.

    It names a parameter in backticks, which a command replaces with its flag.
    """


def format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def format_names(names: Sequence[object]) -> str:
    """The first `MAX_NAMES` names, and the number of the others."""
    remainder = f" and {len(names) - MAX_NAMES:,} more" * (len(names) > MAX_NAMES)
    return ", ".join(map(str, names[:MAX_NAMES])) + remainder
