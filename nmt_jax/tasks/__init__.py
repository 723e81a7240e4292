"""What a model learns: translation, language modelling, classification or tagging.

Other packages never ask which task they serve: they call the `Task` that `get` returns. Importing this package does
not import JAX.
"""

from nmt_jax.registry import Registry
from nmt_jax.tasks.base import Task
from nmt_jax.tasks.classification import Classification
from nmt_jax.tasks.language_model import LanguageModel
from nmt_jax.tasks.tagging import Tagging
from nmt_jax.tasks.translation import Translation

__all__ = ["DEFAULT", "TASKS", "Task", "get"]

DEFAULT = Translation()
TASKS: Registry[Task] = Registry("task")
for _task in (DEFAULT, LanguageModel(), Classification(), Tagging()):
    TASKS.add(_task.name, _task, built_in=True)


def get(name: str) -> Task:
    """Returns the task that `data.task` names."""
    return TASKS[name]
