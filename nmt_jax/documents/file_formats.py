from nmt_jax.documents.formats import *  # noqa  TEMPORARY
