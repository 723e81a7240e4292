from nmt_jax.inference.request import Translation  # noqa: F401  TEMPORARY
