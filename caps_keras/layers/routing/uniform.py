"""Equal couplings: the control for every other algorithm (Paik, Kwak and Kim 2019)."""

from caps_keras.layers.routing.dynamic import DynamicRouting


class UniformRouting(DynamicRouting, name="uniform"):
    """The first iteration of dynamic routing."""

    @property
    def iteration_count(self) -> int:
        return 1
