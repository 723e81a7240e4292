# ruff: noqa
# mypy: ignore-errors
from nmt_jax import corpora as c

_L = {
    "language_model": c.RecordLayout(("text",), (1,), "one string", "lines"),
    "classification": c.RecordLayout(("text", "label"), (2, 3), "one or two strings and a label", allows_integers=True),
    "tagging": c.RecordLayout(("words", "tags"), (2,), "a list of words and a list of tags", "conll"),
}


def read_records(name, options):
    return c.read_records(c.CorpusSpec(name, (), options), _L[options.task])
