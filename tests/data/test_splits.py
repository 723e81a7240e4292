"""No source, and no near-copy of one, is on both sides of a split without a warning."""

import functools
import itertools
import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax import preparation
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers
from nmt_jax.data import near_copies, splits
from nmt_jax.training import resume
from tests import helpers
from tests.data.helpers import set_up_run, tsv

PAIRS = [(f"Café: {source}", target) for source, target in dict.fromkeys(helpers.pairs(110, seed=2))][:100]


def variants(source):
    decomposed = unicodedata.normalize("NFD", source)
    return [source, source.upper(), source.replace(".", " !"), decomposed, f"12. {source}", f"<b>{source}</b>"]


def words(text):
    """Stands for a sentence and its `variants`, by other means than the product's."""
    return " ".join(re.findall("[a-z]{2,}", unicodedata.normalize("NFD", text).lower()))


def prepare(*train, **keys):
    settings = {f"data.{key}": value for key, value in keys.items()}
    return set_up_run({"data.train": train, "vocab.size": 450, **settings})


def trained_texts(dataset):
    side = "source" if "source" in dataset.train else "target"
    return [dataset.vocab.decode(ids.tolist(), side) for ids in dataset.train[side]]


def test_near_copies_share_a_key():
    assert len(set(near_copies.near_copy_keys(variants("Delete the café's files.")))) == 1
    assert (
        len(set(near_copies.near_copy_keys(["Delete 3 <b>files</b>.", "delete 12\nfiles", "Delete {0} files!"]))) == 1
    )
    assert len(set(near_copies.near_copy_keys(["删除3个文件。", "删除 12 个文件"]))) == 1


def test_other_words_vowel_signs_and_sums_have_other_keys():
    texts = ["Delete files", "Delete folders", "कल", "काल", "12+3", "12-3", "1 23", "12 3", "w1 w7", "w7 w1", "?", ""]
    assert len(set(near_copies.near_copy_keys(texts[:-1]))) == len(texts) - 1
    assert len(near_copies.near_copy_keys(texts)) == len(texts) and not len(near_copies.near_copy_keys([]))


@given(st.lists(st.text(max_size=12), max_size=6))
def test_a_key_does_not_depend_on_the_other_texts(texts):
    assert near_copies.near_copy_keys(texts).tolist() == [near_copies.near_copy_keys([text])[0] for text in texts]


@given(st.lists(st.integers(0, 30), min_size=2, max_size=200), st.integers(1, 20))
def test_a_group_is_held_out_whole_or_not_at_all(keys, max_pairs):
    marked = splits.whole_groups(keys := np.array(keys, np.uint64), max_pairs)
    assert not set(keys[marked]) & set(keys[~marked])
    assert marked.any() == (len(set(keys)) > 1) and not marked.all()
    assert marked.sum() <= max_pairs or len(set(keys[marked])) == 1


@given(st.lists(st.integers(0, 9), min_size=2, max_size=300), st.integers(1, 5))
def test_copies_are_on_both_sides_only_if_there_is_one_source(keys, group_size):
    keys = np.array(keys, np.uint64)
    marked = splits.held_out(keys, keys // np.uint64(group_size), max(1, len(keys) // 20))
    assert marked.any() and not marked.all()
    assert bool(set(keys[marked]) & set(keys[~marked])) == (len(set(keys)) == 1)


@pytest.mark.parametrize("task", ["translation", "language_model", "classification"])
def test_near_copies_are_held_out_together(tmp_path, task, caplog):
    rows = [(variant, target) for source, target in PAIRS for variant in variants(source)]
    if task == "language_model":
        corpus = str(helpers.write_lines(tmp_path / "a.txt", [source for source, _ in rows]))
    elif task == "classification":
        corpus = tsv(tmp_path / "a.tsv", [("text", "label"), *((source, target[-3:]) for source, target in rows)])
    else:
        corpus = tsv(tmp_path / "a.tsv", rows)
    dataset = prepare(corpus, task=task).dataset
    held_out = [words(example.split_text) for example in dataset.dev_examples]
    assert len(held_out) == len(rows) // 20
    assert len(trained_texts(dataset)) == len(rows) - len(held_out)
    assert not set(held_out) & set(map(words, trained_texts(dataset)))
    assert "near-copies" not in caplog.text


def test_a_source_with_many_copies_stays_in_training(tmp_path):
    """Wherever its hash falls among the others."""
    for frequent in PAIRS[:4]:
        dataset = prepare(tsv(tmp_path / "a.tsv", [frequent] * 500 + PAIRS[:4]), held_out=2).dataset
        assert len(dataset.dev_examples) == 2
        assert not {example.source for example in dataset.dev_examples} & set(trained_texts(dataset))


def test_copies_of_one_pair_cannot_be_split_and_the_run_says_so(tmp_path, caplog):
    record = prepare(tsv(tmp_path / "a.tsv", PAIRS[:1] * 500)).dataset.record
    assert record["dev"]["in_training"] == record["dev"]["kept"] == 25
    assert "only what the model has memorised" in record["warnings"][0]
    assert record["warnings"][0] in caplog.messages


def test_a_corpus_of_one_template_is_split_by_exact_copies_with_a_warning(tmp_path, caplog):
    rows = [(f"Delete {number} files", f"Borra {number} archivos") for number in range(200)]
    dataset = prepare(tsv(tmp_path / "a.tsv", rows)).dataset
    assert len(dataset.dev_examples) == 10 and len(trained_texts(dataset)) == 190
    assert "10 of the 10 validation sources have near-copies in the training data" in caplog.text


def test_near_copies_of_dev_and_test_are_dropped_and_counted(tmp_path):
    copies = [(variant, "otro") for source, _ in PAIRS[:2] for variant in variants(source)[:4]]
    dev, test = tsv(tmp_path / "dev.tsv", PAIRS[:1]), tsv(tmp_path / "test.tsv", PAIRS[1:2])
    dataset = prepare(tsv(tmp_path / "a.tsv", copies + PAIRS[2:]), dev=dev, exclude=test).dataset
    assert trained_texts(dataset) == [source for source, _ in PAIRS[2:]]
    expected = {"dev_overlap": 1, "test_overlap": 1, "dev_near_copy": 3, "test_near_copy": 3}
    assert dataset.record["train"]["dropped"] == expected
    assert not dataset.record["warnings"]


@pytest.mark.parametrize(("key", "kind"), [("dev", "validation"), ("exclude", "distinct test")])
def test_near_copies_that_are_much_of_the_corpus_are_kept_with_a_warning(tmp_path, caplog, key, kind):
    lowered = [(source.lower(), target) for source, target in PAIRS[:50]]
    keys = {"dev": tsv(tmp_path / "other.tsv", [("A", "B")]), key: tsv(tmp_path / "aside.tsv", lowered)}
    assert len(trained_texts(prepare(tsv(tmp_path / "a.tsv", PAIRS), **keys).dataset)) == len(PAIRS)
    assert f"50 of the 50 {kind} sources have near-copies" in caplog.text


@pytest.mark.parametrize(("memory", "dev_lines"), [(False, [26, 45, 55, 86]), (True, [79, 80, 81])])
def test_a_run_of_the_first_release_gets_its_split_again(tmp_path, monkeypatch, memory, dev_lines):
    """Release 0.1.0 held out `dev_lines` of this corpus, and its data.json does not mention near-copies."""
    names = map("".join, itertools.product("abcde", "fghijk"))
    rows = [(text, "x") for name in names for text in (f"Open {name}.", f"open {name}!", f"Open {name} 2.")]
    settings = {"data.train": (tsv(tmp_path / "a.tsv", rows),), "data.memory": memory, "vocab.size": 300}
    with monkeypatch.context() as patch:
        patch.setattr(
            preparation, "prepare_data", functools.partial(preparation.prepare_data, splits_near_copies=False)
        )
        before = set_up_run(settings)
    assert [pair["line"] for pair in before.store.manifest.dev] == dev_lines
    (workdir := Workdir(tmp_path / "run")).checkpoint(1).mkdir(parents=True)
    before.save_data(workdir)
    before.save_config(workdir, before.config)
    record = {key: value for key, value in before.dataset.record.items() if key != "splits_near_copies"}
    workdir.data.write_text(json.dumps(record))
    shutil.rmtree(workdir.prepared)
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    set_up_run(settings)  # The cache now has today's split of the same corpus.
    after = resume.resume(Layers(), workdir).dataset
    assert after.dev_examples == before.dataset.dev_examples
    assert trained_texts(after) == trained_texts(before.dataset)
