"""TEMPORARY."""

from nmt_jax.problems.splits import standard_direction as direction_of  # noqa: F401
