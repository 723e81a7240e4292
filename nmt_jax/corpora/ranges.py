from nmt_jax.corpora.aligned import RANGE  # noqa
