"""Takes the passwords and tokens of URLs out of settings, before anything stores or prints them."""

from typing import Any

from nmt_jax.config.schema import Settings
from nmt_jax.io import url_secrets

_PASSED_ON_AS_TYPED = ("data.prefix", "train.validation_command")  # A URL in these is not ours to fetch.


def without_secrets(settings: Settings) -> dict[str, Any]:
    """`settings` with the public name of each URL. This process can still download from those names."""
    return {key: value if key in _PASSED_ON_AS_TYPED else _hidden(value) for key, value in settings.items()}


def _hidden(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_hidden, value))
    return url_secrets.redact(value) if isinstance(value, str) else value
