"""What a CORPUS string is parsed into."""

import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, is_direction


@pytest.mark.parametrize(
    ("corpus", "expected"),
    [
        ("data/News.tsv.gz", {"files": ("data/News.tsv.gz",), "short_name": "news", "is_several_files": False}),
        ("a.en,a.de", {"named_languages": ("en", "de"), "direction": (), "is_several_files": True}),
        ("fr:pt-BR:a.en,a.de", {"named_languages": ("fr", "pt-BR"), "location": "a.en,a.de"}),
        (
            "a.zip#a.en,a.de,source_factor=a.pos",
            {"stream_files": {"source_factor1": "a.pos"}, "outer_files": ("a.zip", "a.de", "a.pos")},
        ),
        ("en:de:Memory.TMX.zip", {"is_translation_memory": True, "is_published": False}),
        ("https://example.org/a.po", {"is_translation_memory": True, "is_published": True}),
        ("en:de:tfds:wmt14/de-en:train", {"is_tfds": True, "files": (), "dataset": "wmt14", "short_name": "wmt14"}),
        ("problem:trec:test:a,b", {"is_problem": True, "is_several_files": False, "dataset": "trec"}),
    ],
)
def test_a_corpus_is_parsed_and_written_back(corpus, expected):
    spec = CorpusSpec.parse(corpus)
    assert {name: getattr(spec, name) for name in expected} == expected
    assert str(spec) == corpus


@pytest.mark.parametrize(
    ("corpus", "multilingual", "languages"),
    [("a.en,a.de", False, ("cs", "fr")), ("a.en,a.de", True, ("en", "de")), ("it:es:a.en,a.de", False, ("it", "es"))],
)
def test_a_direction_overrides_the_languages_and_so_do_suffixes_in_a_multilingual_run(corpus, multilingual, languages):
    options = CorpusSpec.parse(corpus, ReadOptions("cs", "fr", multilingual=multilingual)).options
    assert (options.source_lang, options.target_lang) == languages


def test_renaming_the_files_keeps_the_direction_and_the_streams():
    spec = CorpusSpec.parse("en:de:a,b,source2=c").map_files("data/{}".format)
    assert str(spec) == "en:de:data/a,data/b,source2=data/c"
    assert spec.files == ("data/a", "data/b")


def test_a_spec_holds_no_secret():
    assert "SECRET" not in repr(CorpusSpec.parse("https://me:SECRET@example.org/a.tsv"))


def test_a_direction_is_two_language_tags():
    assert is_direction("en:zh-Hant")
    assert not is_direction("english:german")
