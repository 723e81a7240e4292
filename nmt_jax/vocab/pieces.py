from nmt_jax.vocab.subwords import model_proto_class as model_type  # noqa  TEMPORARY
from nmt_jax.vocab.subwords import train_characters as single_characters  # noqa
from nmt_jax.vocab.subwords import train_subwords as train_pieces  # noqa
