"""Training runs concurrently, in one process for each CPU core.

A small network uses a second core poorly, so two such processes finish about 1.6 times as soon as one.
"""

import contextlib
import functools
import multiprocessing
import operator
import os
import signal
import threading
from collections.abc import Callable, Iterator, MutableSequence
from concurrent.futures import Future, ProcessPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.queues import SimpleQueue
from typing import TYPE_CHECKING, Any

import psutil

from caps_keras.progress import WorkProgress, create_console

if TYPE_CHECKING:
    from caps_keras.training.config.run_config import RunConfig

# Takes a function of a run's config and a `RunContext`, and the run's index.
type Submit = Callable[[Callable[..., Any], int], Future[Any]]
_configs: "list[RunConfig]" = []
_epochs_done: MutableSequence[float] = []


class _SharedProgress(WorkProgress):
    """Passes the epochs that the run at `index` has done to the parent process."""

    def __init__(self, index: int) -> None:
        super().__init__(0, create_console(quiet=True))
        self.index = index

    def create_reporter(self, *_: Any, **__: Any) -> Callable[[float], None]:
        return functools.partial(operator.setitem, _epochs_done, self.index)


def list_cores() -> list[int]:
    """The indices of the logical cores that this process may use."""
    if hasattr(process := psutil.Process(), "cpu_affinity"):  # which macOS lacks
        return list(process.cpu_affinity())
    return list(range(os.cpu_count() or 1))


def count_workers(worker_bytes: int, run_count: int) -> int:
    """How many processes of `worker_bytes` each the cores and the free memory allow, at least 1."""
    core_count = min(len(list_cores()), psutil.cpu_count(logical=False) or 1)
    return max(1, min(core_count, run_count, int(psutil.virtual_memory().available // worker_bytes)))


@contextlib.contextmanager
def start_workers(
    count: int, epochs_done: MutableSequence[float], prepare_process: Callable[[], None], *plan_arguments: Any
) -> Iterator[Submit]:
    """Yield the function that submits work. The workers end with this block, or with this process.

    Args:
        count: The number of processes, which share the cores equally.
        epochs_done: An array in shared memory, in which each run records its fractional epoch.
        prepare_process: Each process calls it before it imports Keras.
        *plan_arguments: For `expand_plan`, from which each process gets the configs.
    """
    context, cores = multiprocessing.get_context("spawn"), list_cores()
    core_sets, (reader, writer) = context.SimpleQueue(), context.Pipe(duplex=False)
    for index in range(count):
        core_sets.put(cores[index::count])
    arguments = core_sets, reader, epochs_done, prepare_process, plan_arguments
    with ProcessPoolExecutor(count, context, _initialize_worker, arguments) as pool, writer:
        yield lambda function, index: pool.submit(_call_with_config, function, index)


def _initialize_worker(
    core_sets: "SimpleQueue[list[int]]",
    parent: Connection,
    epochs_done: MutableSequence[float],
    prepare_process: Callable[[], None],
    plan_arguments: tuple[Any, ...],
) -> None:
    global _epochs_done
    _epochs_done = epochs_done
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    prepare_process()  # before any thread, whose own malloc arena would map large blocks anew in each step
    threading.Thread(target=_exit_on_close, args=(parent,), daemon=True).start()
    if hasattr(process := psutil.Process(), "cpu_affinity"):
        process.cpu_affinity(core_sets.get())
    from caps_keras.experiments.execution.configs import expand_plan

    _configs.extend(config for *_, config in expand_plan(*plan_arguments))


def _exit_on_close(connection: Connection) -> None:
    """A run's files are written atomically, so it can be stopped at any point."""
    with contextlib.suppress(EOFError):
        connection.recv()
    os._exit(0)


def _call_with_config(function: Callable[..., Any], index: int) -> Any:
    import keras

    from caps_keras.training.runner import RunContext

    context = RunContext(create_console(quiet=True))
    context.progress = _SharedProgress(index)
    try:
        return function(_configs[index], context)
    finally:
        keras.utils.clear_session()
