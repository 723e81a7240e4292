"""TEMPORARY."""

from nmt_jax import tasks


def as_trained(example, config):  # type: ignore
    return tasks.get(config.task).training_example(example, config)
