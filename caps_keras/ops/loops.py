"""Loops whose steps reuse one working space, in the form that each backend and compiler runs best."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from caps_keras.backend.runtime import Shape, Tensor, is_eager, is_under_xla


def add_control_dependency(results: Any, value: Tensor) -> Tensor:
    """`value`, but only after `results`. A graph starts all the work that it can at once."""
    if keras.backend.backend() == "torch":
        return value
    for x in keras.tree.flatten(results):
        is_false = ops.cos(ops.reshape(x, (-1,))[0]) > 2  # which XLA cannot prove
        value = ops.where(is_false, value + 1, value)
    return value


def map_range(step: Callable[[Tensor], Any], count: int) -> Any:
    """Stack `step(0)`, `step(1)`, ... as a loop, so that the steps reuse one working space."""
    if is_under_xla() and count > 1:
        return ops.map(step, ops.arange(count))
    return keras.tree.map_structure(lambda *parts: ops.stack(parts), *_run_unrolled(step, count))


def map_images(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """`function` of each image of `x`, as a loop."""
    return function(x[0])[None] if x.shape[0] == 1 else ops.map(function, x)


def replace_rows(step: Callable[..., tuple[Tensor, ...]], *stacks: Tensor) -> tuple[Tensor, ...]:
    """`stacks` with each row n replaced by `step(*rows, n)`. A graph overwrites them in place."""
    count = stacks[0].shape[0]

    def replace_row(n: Tensor, stacks: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        rows = step(*(stack[n] for stack in stacks), n)
        n = add_control_dependency(rows, n)
        return tuple(_replace_row(stack, n, row) for stack, row in zip(stacks, rows, strict=True))

    if is_eager():  # where each update would copy the stack
        results = [step(*(stack[n] for stack in stacks), n) for n in range(count)]
        return tuple(map(ops.stack, zip(*results, strict=True)))
    return tuple(ops.fori_loop(0, count, replace_row, stacks))


def sum_range(step: Callable[[Tensor], Tensor], count: Tensor, zero: Tensor) -> Tensor:
    """Add up `step(0)`, `step(1)`, ... as a loop, in float32 or better."""
    accumulator_dtype = keras.backend.result_type(zero.dtype, "float32")
    total = ops.fori_loop(
        0,
        count,
        lambda n, total: _add_term(total, ops.cast(step(n), accumulator_dtype)),
        ops.cast(zero, accumulator_dtype),
    )
    return ops.cast(total, zero.dtype)


def sum_and_map_range(
    step: Callable[[Tensor], tuple[Tensor, Tensor]], count: int, zero: Tensor, part_shape: Shape
) -> tuple[Tensor, Tensor]:
    """`sum_range` of each step's first result and `map_range` of its second, in one loop."""
    if not is_under_xla() or count == 1:
        terms, parts = zip(*_run_unrolled(step, count), strict=True)
        return sum(terms), ops.stack(parts)

    def run_step(n: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (total, stack), (term, part) = state, step(n)
        return _add_term(total, term), _replace_row(stack, n, part)

    total, stack = ops.fori_loop(0, count, run_step, (zero, ops.zeros((count, *part_shape), zero.dtype)))
    return total, stack


def _run_unrolled(step: Callable[[Tensor], Any], count: int) -> list[Any]:
    """The result of each step, two at a time. A loop in the graph would not export to LiteRT."""
    results: list[Any] = [(), ()]
    for n in range(count):
        results.append(step(add_control_dependency(results[-2], n)))
    return results[2:]


def _replace_row(stack: Tensor, n: Tensor, row: Tensor) -> Tensor:
    if is_under_xla():
        updated = ops.slice_update(stack, ops.stack([n, *[0] * len(row.shape)]), row[None])
    else:
        from caps_keras.backend import tensorflow

        updated = tensorflow.replace_row(stack, n, row)
    return ops.reshape(updated, ops.shape(stack))


def _add_term(total: Tensor, term: Tensor) -> Tensor:
    # TensorFlow rejects a loop whose state it cannot prove to keep its shape.
    return ops.reshape(total + term, ops.shape(total))
