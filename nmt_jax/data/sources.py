"""TEMPORARY."""

from nmt_jax.preparation import describe_changes as difference  # noqa: F401
from nmt_jax.preparation import prepare_data as obtain  # noqa: F401
