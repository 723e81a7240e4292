# ruff: noqa
# mypy: ignore-errors
from nmt_jax.corpora import readers as _r
from nmt_jax.corpora.spec import CorpusSpec as _S


def split_files(corpus):
    return list(_S(corpus).files) or [corpus], dict(_S(corpus).stream_files)


def is_several_files(corpus):
    return _S(corpus).is_several_files


def check_parts(corpus):
    _S(corpus).check_files_exist()


def open_corpus(name, options):
    return _r.read_pairs(_S(name, (), options))


def stated_languages(name, options):
    return _r.read_languages(_S(name, (), options))


def is_translation_memory(name):
    return _S.parse(name).is_translation_memory


def split_direction(name):
    return _S.parse(name).direction, _S.parse(name).location


def named_languages(name):
    return _S.parse(name).named_languages
