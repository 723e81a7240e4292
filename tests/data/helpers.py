"""Helpers for tests of the data that a run would get."""

from nmt_jax.config.loading import validate_settings
from nmt_jax.training import run_setup
from nmt_jax.training.config_layers import user_layers
from tests import helpers


def set_up_run(settings):
    """The config and the data of a new run whose flags are `settings`. Nothing is trained."""
    return run_setup.begin(user_layers(None, validate_settings(settings)))


def tsv(file, rows):
    return str(helpers.write_lines(file, map("\t".join, rows)))
