"""The interface of what the `Trainer` calls while it runs. Logging, validation and checkpoints are callbacks too."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from nmt_jax.errors import UserError, suggest
from nmt_jax.registry import Registry

if TYPE_CHECKING:
    from nmt_jax.training.trainer import Trainer

Record = Mapping[str, float]  # One line of metrics.jsonl, such as {"step": 50, "epoch": 0.4, "train/loss": 3.1, ...}.


@dataclasses.dataclass(slots=True)  # So that setting a misspelt field is an error.
class Control:
    """What callbacks ask of the trainer, as `trainer.control`. All hosts follow the primary host's."""

    total_steps: int
    validate: bool = False  # Validate after this step. If `on_train_begin` sets it in a new run, that is step 0.
    save: bool = False  # Save a checkpoint after this step.
    stop: bool = False  # Validate, save and end the run.
    interrupt: bool = False  # Save, and raise KeyboardInterrupt.


class Callback:
    """Overrides any of these hooks, which are listed in the order of their calls.

    Pass an instance to `nmt_jax.train(callbacks=...)`. Or give the class a `name`, register it, and list that name in
    `train.callbacks`. With several hosts, a hook that runs only on the primary host must not compute on sharded arrays.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **kwargs: object) -> None:
        """Refuses a misspelt hook, which would never be called."""
        super().__init_subclass__(**kwargs)
        hooks = [name for name in vars(Callback) if name.startswith("on_")]
        for name, member in vars(cls).items():
            if name.startswith("on_") and callable(member) and name not in hooks:
                raise UserError(f"{cls.__name__}.{name} is no hook.{suggest(name, hooks)} They are {', '.join(hooks)}.")

    def on_train_begin(self, trainer: "Trainer") -> None:
        """Runs on every host before the first step, which follows `trainer.step` earlier ones if the run is resumed."""

    def on_step_begin(self, trainer: "Trainer") -> None:
        """Runs on every host before each step."""

    def on_step_end(self, trainer: "Trainer") -> None:
        """Runs on the primary host while the devices take step `trainer.step`. Reading an array here stalls them."""

    def on_validate(self, trainer: "Trainer") -> Record | None:
        """Runs on every host at each validation. Any values that it returns are added to the step's record."""

    def on_log(self, trainer: "Trainer", record: Record) -> None:
        """Runs on the primary host every `train.log_every` steps, and at each validation and checkpoint."""

    def on_save(self, trainer: "Trainer") -> None:
        """Runs on every host at each checkpoint."""

    def on_train_end(self, trainer: "Trainer") -> None:
        """Runs on every host after the last step, or after an error, in the reverse order of the callbacks."""


CALLBACKS: Registry[type[Callback]] = Registry("callback")
