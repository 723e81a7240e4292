from nmt_jax.vocab.separate import SeparateVocabularies  # noqa  TEMPORARY
