from nmt_jax.inference.request import Line as Input  # noqa: F401  TEMPORARY
