"""Progress and time left, as a bar on a terminal and as occasional lines in a file."""

import contextlib
import datetime
import io
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

LOG_INTERVAL = 30
# The total time is estimated from this many seconds of work.
ESTIMATE_DELAY = 3


@contextlib.contextmanager
def suppress_stderr() -> Iterator[None]:
    """TensorFlow's C++ writes to standard error while it loads or converts, whatever the log level."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as null_device:
            os.dup2(null_device.fileno(), 2)
            yield
    finally:
        sys.stderr.flush()
        os.dup2(original, 2)
        os.close(original)


def create_console(stderr: bool = False, quiet: bool = False) -> Console:
    """A console that prints users' text without markup, and escapes what its encoding lacks."""
    console = Console(stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if isinstance(console.file, io.TextIOWrapper) and not quiet:
        console.file.reconfigure(errors="backslashreplace")
    return console


class WorkProgress(Progress):
    """`total_work` is in any unit that is about proportional to time."""

    def __init__(
        self, total_work: float, console: Console, activity: str = "training", has_estimate: bool = False
    ) -> None:
        description, left = (
            TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[left]}")
        )
        super().__init__(
            description,
            BarColumn(),
            TaskProgressColumn(),
            left,
            console=console,
            transient=True,
            disable=not (console.is_terminal or console.is_jupyter) or console.quiet,
        )
        self._total, self._done, self._activity = total_work, 0.0, activity
        self._last_log_time = time.monotonic()
        self._first_report: tuple[float, float] | None = None
        self._has_estimate = has_estimate
        self._task = self.add_task("starting", total=total_work, left="")

    def stop(self) -> None:
        if not self.disable:
            super().stop()

    def report_work(self, description: str, done: float) -> None:
        self._done = done
        # The rate is measured from here, since the first step includes compiling.
        self._first_report = self._first_report or (time.monotonic(), done)
        self.update(self._task, completed=done, description=description, left=self._format_remaining_time())
        is_due = time.monotonic() - self._first_report[0] > ESTIMATE_DELAY
        if not self._has_estimate and is_due and self._format_remaining_time():
            self._has_estimate = True
            self.console.print(
                f"Estimate for {self._activity} on this hardware: {self._format_remaining_time()}."
            )
        if self.disable and time.monotonic() - self._last_log_time > LOG_INTERVAL:
            self.log_message(description)

    def create_reporter(
        self, label: str, work_per_epoch: float, first_epoch: int = 0, epochs: int | None = None
    ) -> Callable[[float], None]:
        """The function that a run calls with the epochs it has done. Without `epochs`, they are not shown."""
        initial_work = self._done
        return lambda done: self.report_work(
            f"{label}, epoch {min(int(done) + 1, epochs)}/{epochs}" if epochs else label,
            initial_work + work_per_epoch * (done - first_epoch),
        )

    def log_message(self, message: str) -> None:
        self._last_log_time = time.monotonic()
        self.console.print(
            f"{message}  ({left})" if (left := self._format_remaining_time()) else message, markup=False
        )

    def _format_remaining_time(self) -> str:
        start, initial_work = self._first_report or (0, self._done)
        if not initial_work < self._done < self._total * (1 - 1e-9):
            return ""
        seconds = (time.monotonic() - start) * (self._total - self._done) / (self._done - initial_work)
        return f"about {datetime.timedelta(seconds=round(seconds))} left"
