from nmt_jax.corpora.checks import with_checked_labels  # noqa
