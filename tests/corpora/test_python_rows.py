"""Lists of pairs as a corpus."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nmt_jax
from nmt_jax.corpora import CorpusSpec, ReadOptions, RecordLayout, corpus_names, read_pairs, read_records
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError
from nmt_jax.io import cache, downloads
from tests import helpers

PAIRS = [("Hello", "Hola"), ("a\tb\n", "c\r\nd\u2028")]


def spec_of(value, options=None):
    (name,) = corpus_names(value, "train")
    return CorpusSpec.parse(name, options)


def read(value, options=None):
    return [(example.source, example.target) for example in read_pairs(spec_of(value, options))]


@given(st.lists(st.tuples(st.text(), st.text()), min_size=1, max_size=4))
def test_no_text_is_changed(pairs):
    assert read(pairs) == pairs


def test_the_options_for_files_do_not_apply():
    assert read(PAIRS, ReadOptions("de", "fr", "utf-16", columns=("2", "1"))) == PAIRS


def test_the_same_pairs_in_any_container_are_the_same_untouched_file():
    names = corpus_names(PAIRS, "train")
    written = Path(names[0]).stat().st_ctime_ns
    for container in (tuple(PAIRS), iter(PAIRS), list(map(list, PAIRS)), np.array(PAIRS)):
        assert corpus_names(container, "train") == names
    assert Path(names[0]).stat().st_ctime_ns == written
    assert corpus_names(PAIRS[::-1], "train") != names


class Frame:
    """The part of a DataFrame that is used. Iterating over one yields its titles."""

    def __init__(self, **columns):
        self.columns = columns

    def __iter__(self):
        return iter(self.columns)

    def to_numpy(self):
        return np.array(list(zip(*self.columns.values(), strict=True)), object)


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (Frame(de=["Ja"], en=["Yes"]), ReadOptions("en", "de")),
        (Frame(target=["Ja"], source=["Yes"]), ReadOptions()),
        (Frame(score=[0.5], b=["Ja"], a=["Yes"]), ReadOptions(columns=("a", "b"))),
        (Frame(b=["Ja"], a=["Yes"]), ReadOptions(columns=("2", "1"))),
        (Frame(a=["Yes"], b=["Ja"]), ReadOptions("en", "de")),
    ],
)
def test_a_data_frame_is_read_by_its_titles_as_a_table_is(frame, options):
    assert read(frame, options) == [("Yes", "Ja")]


def test_a_data_frame_whose_columns_are_unclear_or_not_text_is_refused():
    with pytest.raises(UserError, match=r"has the columns a, b, c\. Say which"):
        read(Frame(a=["1"], b=["2"], c=["3"]))
    with pytest.raises(UserError, match=r"^train\[1\] is \['No', None\]"):
        read(Frame(source=["Yes", "No"], target=["Ja", float("nan")]))


def test_a_used_up_iterator_is_not_taken_for_no_corpus():
    pairs = iter(PAIRS)
    corpus_names(pairs, "test")
    with pytest.raises(UserError, match="test has no pairs"):
        corpus_names(pairs, "test")


def test_names_of_corpora_pass_through():
    assert corpus_names(None, "dev") == corpus_names([], "dev") == []
    assert corpus_names(Path("a.tsv"), "dev") == ["a.tsv"]
    assert corpus_names(("a.en,a.de", Path("b.tsv")), "dev") == ["a.en,a.de", "b.tsv"]


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("a.tsv", "is no pair"),
        ({"source": "a", "target": "b"}, "is no pair"),
        (("a", None), "None, which is not text"),
        (("a", float("nan")), "nan, which is not text"),
        (("a", "\ud800"), "not text"),
        (("a", "b" * 1_000_001), "longer than the limit"),
        (("a", "b", "c"), "Give two strings"),
        (("a", 7), "Give two strings"),
    ],
    ids=range(8),
)
def test_an_error_names_the_index_of_its_item(item, message):
    with pytest.raises(UserError, match=rf"^train\[2\] .*{message}"):
        read([*PAIRS, item])


def test_a_dropped_pair_is_reported_by_its_index():
    counts = DropCounts()
    list(counts.usable(read_pairs(spec_of([*PAIRS, ("a", " ")]))))
    assert counts.first == {"empty_side": "train list:2"}


@pytest.mark.parametrize("value", [{"Hello": "Hola"}, set(PAIRS), 7, [(__file__, __file__)], [(Path("a"), Path("b"))]])
def test_what_only_looks_like_pairs_is_refused(value):
    with pytest.raises(UserError, match="names no corpus"):
        corpus_names(value, "train")


def test_other_tasks_take_labels_and_lists_of_words():
    layout = RecordLayout(("text", "label"), (2,), "a text and a label", allows_integers=True)
    records = read_records(spec_of([("Good\n", np.int64(1)), (["New", "York"], "place")]), layout)
    assert [record.cells for record in records] == [["Good\n", "1"], [["New", "York"], "place"]]


def test_with_no_room_in_the_cache_the_text_lasts_only_for_the_call(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path))
    monkeypatch.setenv("NMT_JAX_CACHE_GB", "0")
    with downloads.same_versions():
        file = Path(spec_of(PAIRS).location)
        cache.prune()
        assert file.exists()
    assert not file.exists()


@pytest.mark.full
def test_a_run_resumes_on_the_same_pairs_even_if_the_cache_was_emptied(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    pairs = [*helpers.pairs(300, seed=1), *PAIRS]

    def train(pairs, steps):
        config = {**helpers.TINY, "train.steps": steps, "train.metrics": "perplexity"}
        return nmt_jax.train(config, train=pairs, dev=PAIRS, workdir=tmp_path / "run")

    assert train(pairs, 2).steps == 2
    shutil.rmtree(tmp_path / "cache" / "lists")
    assert train(iter(pairs), 4).steps == 4
    with pytest.raises(UserError, match="the training text was"):
        train(pairs[1:], 6)
