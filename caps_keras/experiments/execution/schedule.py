"""Where an experiment's unfinished runs are trained, and how long that will take on this hardware."""

import concurrent.futures
import contextlib
import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np

from caps_keras.backend import runtime
from caps_keras.errors import InputError
from caps_keras.experiments.execution import workers
from caps_keras.experiments.execution.estimate import (
    estimate_epoch_seconds,
    estimate_feature_seconds,
    select_samples,
    time_training,
)
from caps_keras.training.config.run_config import RunConfig
from caps_keras.training.runner import RunContext, execute_run

POLL_SECONDS = 1


class Schedule:
    """The unfinished runs of `configs`, in this process or in workers."""

    def __init__(self, configs: Sequence[RunConfig], context: RunContext) -> None:
        self.configs, self.context, self.worker_count = configs, context, 1
        self._submit: workers.Submit | None = None
        self._epochs_done: Any = multiprocessing.RawArray("d", len(configs))

    def _list_remaining(self) -> list[RunConfig]:
        return [config for config in self.configs if config.count_remaining_epochs()]

    def _is_concurrent(self, config: RunConfig) -> bool:
        """A head's large matrix products already use all cores."""
        return self._submit is not None and config.setup.get_frozen_part() is None

    @contextlib.contextmanager
    def use_workers(self, worker_bytes: int, *arguments: Any) -> Iterator[None]:
        """Within the block, networks train concurrently on a CPU. `arguments` are for `start_workers`."""
        run_count = sum(x.setup.get_frozen_part() is None for x in self._list_remaining())
        count = workers.count_workers(worker_bytes, run_count) if runtime.get_device_type() == "cpu" else 1
        pool = workers.start_workers(count, self._epochs_done, *arguments)
        with pool if count > 1 else contextlib.nullcontext() as submit:
            self._submit, self.worker_count = submit, count
            try:
                yield
            except concurrent.futures.BrokenExecutor as error:
                raise InputError(
                    "A worker process was killed, probably for lack of memory. "
                    "Close other programs, and run the same command to resume."
                ) from error

    def _submit_run(self, function: Callable[..., Any], config: RunConfig) -> concurrent.futures.Future[Any]:
        assert self._submit is not None
        return self._submit(function, self.configs.index(config))

    def estimate_seconds(self) -> float:
        """Times a few steps, where they will run. It also sets `context.epoch_seconds`."""
        remaining = self._list_remaining()
        samples = select_samples(remaining)
        futures = {x: self._submit_run(time_training, x) for x in samples if self._is_concurrent(x)}
        times = {x: future.result() for x, future in futures.items()}
        times |= {x: time_training(x, self.context) for x in samples if x not in times}
        total, loads = estimate_feature_seconds(remaining), np.zeros(self.worker_count)
        self.context.epoch_seconds |= {x: estimate_epoch_seconds(x, times) for x in remaining}
        compile_seconds = float(np.mean([time.first_call for time in times.values()] or [0]))
        for config in self._sort_longest_first(remaining):
            seconds = compile_seconds + self.context.estimate_remaining_work(config)
            if self._is_concurrent(config):
                loads[loads.argmin()] += seconds
            else:
                total += seconds
        return total + float(loads.max())

    def _sort_longest_first(self, configs: Iterable[RunConfig]) -> list[RunConfig]:
        return sorted(configs, key=self.context.estimate_remaining_work, reverse=True)

    def execute_runs(self, on_finished: Callable[[RunConfig], None]) -> None:
        """Train every unfinished run, and call `on_finished` after each."""
        context = self.context
        if concurrent_runs := list(filter(self._is_concurrent, self._list_remaining())):
            with context.track_progress(concurrent_runs):
                self._execute_concurrently(concurrent_runs, on_finished)
        with context.track_progress(remaining := self._list_remaining()):
            for config in remaining:
                if not context.has_trainer(config):
                    keras.utils.clear_session()  # frees the previous model's compiled steps
                execute_run(config, context)
                on_finished(config)

    def _execute_concurrently(
        self, configs: list[RunConfig], on_finished: Callable[[RunConfig], None]
    ) -> None:
        context, progress = self.context, self.context.progress
        total_work = sum(map(context.estimate_remaining_work, configs))
        pending = {self._submit_run(_train_in_worker, x): x for x in self._sort_longest_first(configs)}
        while pending:
            for future in concurrent.futures.wait(pending, POLL_SECONDS, "FIRST_COMPLETED").done:
                future.result()
                on_finished(config := pending.pop(future))
                progress.log_message(config.format_epoch(config.directory.read_history()[-1]))
            remaining_work = sum(
                context.estimate_remaining_work(x, self._epochs_done[self.configs.index(x)])
                for x in pending.values()
            )
            progress.report_work(
                f"Training {min(len(pending), self.worker_count)} of {len(pending)} remaining runs",
                total_work - remaining_work,
            )


def _train_in_worker(config: RunConfig, context: RunContext) -> None:
    execute_run(config, context)
