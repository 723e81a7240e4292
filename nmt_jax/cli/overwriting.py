"""TEMPORARY."""

from nmt_jax.evaluation import overwriting


def refuse_overwriting(output, *inputs, models=(), flag="output"):  # type: ignore
    overwriting.refuse_overwriting(output, *inputs, models=models, name=flag.removeprefix("--"))
