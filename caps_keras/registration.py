"""`keras.saving.load_model` must know this package's classes, but `import caps_keras` must not load Keras:
a command first parses its arguments and configures the backend."""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def register_with_keras() -> None:
    """Import the serialisable classes now if Keras is loaded, or else as soon as it is."""
    if "keras" not in sys.modules:
        sys.meta_path.insert(0, _ImportHook())
        return
    for name in ("caps_keras.models", "caps_keras.training.engine.muon", "baselines.model"):
        importlib.import_module(name)


class _ImportHook:
    """Removes itself once Keras is loaded. It waits for this project's own imports, which would be cyclic."""

    _depth = 0

    def find_spec(self, name: str, *args: Any, **kwargs: Any) -> ModuleSpec | None:
        if name != "keras" and name.partition(".")[0] not in ("caps_keras", "baselines"):
            return None
        specs = (finder.find_spec(name, *args, **kwargs) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader.exec_module = functools.partial(self._execute_module, spec.loader.exec_module)
        return spec  # type: ignore[no-any-return]

    def _execute_module(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._depth += 1
        try:
            execute(module)
        finally:
            self._depth -= 1
        if not self._depth and "keras" in sys.modules and self in sys.meta_path:
            sys.meta_path.remove(self)
            register_with_keras()
