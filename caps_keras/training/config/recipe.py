"""How to train: the optimiser, its schedule and the augmentation."""

import dataclasses
from typing import Any, Self


@dataclasses.dataclass(frozen=True)
class Distortion:
    """The most that a training image is changed. Each change is drawn afresh for each image.

    Attributes:
        rotation: In degrees, either way.
        zoom: In or out by a factor of 1 + `zoom`. Width and height differ by up to a third of that.
        shift: As a share of the side.
        light: Brightness, contrast and gamma each change by a factor of up to 1 + `light`, either way.
        colour: The same for saturation, and a third of it for each channel's brightness.
        erase: Half of the images lose a square, whose side is up to this share of theirs.
    """

    rotation: float = 0
    zoom: float = 0
    shift: float = 0
    light: float = 0
    colour: float = 0
    erase: float = 0

    @property
    def changes_geometry(self) -> bool:
        return bool(self.rotation or self.zoom or self.shift)

    @property
    def changes_light(self) -> bool:
        return bool(self.light or self.colour)

    def describe(self) -> str:
        amounts = (f"{name} {amount:g}" for name, amount in dataclasses.asdict(self).items() if amount)
        return f"random distortions ({', '.join(amounts)})"


MILD = Distortion(rotation=10, zoom=0.2, shift=0.1, light=0.2)
STRONG = Distortion(rotation=15, zoom=0.35, shift=0.15, light=0.4, colour=0.4)
HEAVY = dataclasses.replace(STRONG, rotation=20, zoom=0.7, shift=0.2)
DISTORTIONS = {"mild": MILD, "strong": STRONG, "heavy": HEAVY}


@dataclasses.dataclass(frozen=True)
class Recipe:
    """Adam, with a linear warm-up over the first tenth of the steps and then a cosine decay to zero.

    Attributes:
        learning_rate: The peak rate.
        max_shift: Move each training image by up to this many pixels along each axis.
        mirror: Flip half of the training images left to right.
        hard_epochs: How many of the last epochs use the hard margins.
        balanced: Weigh the images so that each class counts alike in the loss.
        distortion: Further augmentation.
        muon: Train the convolutions' kernels with Muon.
        weight_decay: Each step shrinks the weights by this share of the learning rate.
        mixed_precision: Train in bfloat16. The model is still scored and saved in float32.
        decay: In place of the warm-up and cosine, multiply the rate by this after each epoch. The hard
            epochs start again from the peak.
        stop_at: End as soon as an epoch reaches this accuracy on validation.
        start_epoch: The epochs that a finished run had. It continues with a new optimiser and schedule.
    """

    epochs: int
    batch_size: int
    learning_rate: float
    max_shift: int = 0
    mirror: bool = False
    hard_epochs: int = 0
    balanced: bool = False
    distortion: Distortion | None = None
    muon: bool = False
    weight_decay: float = 0.0
    mixed_precision: bool = False
    decay: float = 0.0
    stop_at: float = 0.0
    start_epoch: int = 0

    @classmethod
    def from_settings(cls, settings: dict[str, Any]) -> Self:
        fields = {field.name: settings[field.name] for field in dataclasses.fields(cls)}
        fields["distortion"] = fields["distortion"] and Distortion(**fields["distortion"])
        return cls(**fields)

    @property
    def augments(self) -> bool:
        return bool(self.max_shift or self.mirror or self.distortion)

    def count_remaining_epochs(self, history: list[dict[str, float]]) -> int:
        last = history[-1] if len(history) > self.start_epoch else {}
        is_stopped = last.get("is_last") or 0 < self.stop_at <= last.get("validation_accuracy", 0)
        return 0 if is_stopped else self.epochs - len(history)

    def trim_history(self, history: list[dict[str, float]]) -> list[dict[str, float]]:
        """`history` without an interrupted continuation that is already past `epochs`."""
        is_abandoned = len(history) >= self.epochs and history[-1].get("is_last") is False
        return history[: self.start_epoch] if is_abandoned else history

    def can_replace(self, stored: Self, history: list[dict[str, float]]) -> bool:
        """Whether a run may change to these epochs: a finished one to more, an interrupted one to fewer."""
        if not stored.count_remaining_epochs(history):
            return self.epochs > stored.epochs
        return (stored.start_epoch or len(history) + 1) <= self.epochs < stored.epochs

    def describe(self) -> str:
        extras = {
            f"random shifts of up to {self.max_shift} pixel{'s' * (self.max_shift > 1)}": self.max_shift,
            "mirroring": self.mirror,
            (self.distortion or Distortion()).describe(): self.distortion,
            "no augmentation": not self.augments,
            f"a weight decay of {self.weight_decay:g}": self.weight_decay,
            f"an early end at {self.stop_at:.2%} on validation": self.stop_at,
            "mixed bfloat16 precision": self.mixed_precision,
            f"hard margins in the last {self.hard_epochs} of the epochs": self.hard_epochs,
            f"a new start of the schedule after epoch {self.start_epoch}": 0 < self.start_epoch < self.epochs,
            "all classes weighed alike": self.balanced,
        }
        schedule = f"warming up to a rate of {self.learning_rate:g} and then decaying along a cosine"
        if self.decay:
            schedule = (
                f"from a rate of {self.learning_rate:g} that is multiplied by {self.decay:g} each epoch"
            )
        return (
            f"{self.epochs} epoch{'s' * (self.epochs > 1)} of {'Muon and ' * self.muon}Adam "
            f"in batches of {self.batch_size}, {schedule}, "
            f"with {'; '.join(text for text, used in extras.items() if used)}."
        )

    def create_optimizer(self, steps_per_epoch: int) -> Any:
        import keras  # late, so that experiments can declare recipes without loading a backend

        from caps_keras.training.engine.muon import ConvolutionMuon

        optimizer_class = ConvolutionMuon if self.muon else keras.optimizers.Adam
        schedule = self._create_schedule(keras.optimizers.schedules, steps_per_epoch)
        return optimizer_class(schedule, weight_decay=self.weight_decay or None)

    def _create_schedule(self, schedules: Any, steps_per_epoch: int) -> Any:
        if self.decay:
            exponents = [*range(self.epochs - self.hard_epochs), *range(self.hard_epochs)]
            rates = [self.learning_rate * self.decay**exponent for exponent in exponents]
            last_steps = [(epoch + 1) * steps_per_epoch - 1 for epoch in range(self.epochs)]
            return schedules.PiecewiseConstantDecay(last_steps, [*rates, rates[-1]])
        steps = (self.epochs - self.start_epoch) * steps_per_epoch
        warmup = -(-steps // 10)
        return schedules.CosineDecay(
            self.learning_rate / 20,
            max(1, steps - warmup),
            warmup_target=self.learning_rate,
            warmup_steps=warmup,
        )
