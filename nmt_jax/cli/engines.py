from nmt_jax.cli.translators import join_hosts, open_translator  # noqa: F401  TEMPORARY
from nmt_jax.inference.tasks import engine_for


def open_engine(flags, step, corpus=""):
    return engine_for(open_translator(flags, step, corpus))
