from nmt_jax.corpora.jsonl import read_fields as read  # noqa
