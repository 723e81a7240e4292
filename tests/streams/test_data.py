"""Further streams are read, checked, laid along tokens and packed."""

import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.config.schema import Config
from nmt_jax.data.batches import Batches
from nmt_jax.data.tokens import Sequences
from nmt_jax.inference.request import fit_to_model, requests_from
from nmt_jax.vocab.factored import FactoredVocabulary
from nmt_jax.vocab.subwords import train_characters, train_subwords
from nmt_jax.vocab.word_annotations import WordAnnotator
from tests import helpers
from tests.streams.task import ALL, INPUTS, files, flags

PIECES = train_subwords(["abc abd cab", "ab ab é"] * 5, 275)
VOCABULARIES = [PIECES, train_characters(["abc"], 9)]


@given(st.text("abcdé字 \t\xa0\u3000", max_size=20), st.sampled_from(VOCABULARIES))
def test_the_tokens_of_each_word_spell_it(text, vocab):
    (ids,) = vocab.encode([text])
    numbers = WordAnnotator(vocab).word_indices(text, ids, "source")
    spelt = [
        vocab.decode([token for token, number in zip(ids, numbers, strict=True) if number == word])
        for word in range(20)
    ]
    words = ["".join(word.replace("\ufffd", "").split()) for word in spelt]
    assert words == [*text.split(), *[""] * 20][:20]


def test_factors_and_links_follow_subwords():
    vocab = FactoredVocabulary(train_characters(["abc"], 9), {"source_factor1": ["X", "Y"], "source_factor2": []})
    row = {"source": "ab c", "target": "c a", "source_factor1": "Y Z", "source_factor2": "c ab", "alignment": "0-1 1-0"}
    encoded = {name: ids for name, (ids,) in WordAnnotator(vocab).encode([row], list(row)[2:]).items()}
    assert encoded["source_factor1"] == [3, 3, 1, 1, 0]  # A space belongs to the next word, and Z is unknown.
    assert vocab.decode(encoded["source_factor2"][:-1]) == "ccab"
    links = set(zip(encoded["alignment"][::2], encoded["alignment"][1::2], strict=True))
    assert links == {*itertools.product([0, 1], [1, 2]), *itertools.product([2, 3], [0])}


@pytest.mark.parametrize("sentences", [0, 6])
def test_every_stream_stays_with_its_pair_in_a_batch(sentences):
    rng = np.random.default_rng(0)
    lengths = dict(zip(("source", "source2", "target"), rng.integers(1, 12, (3, 50)), strict=True))
    pairs = {
        name: Sequences.of([[pair + 1] * size for pair, size in enumerate(sizes)]) for name, sizes in lengths.items()
    }
    links = [rng.integers(0, 12, (rng.integers(4), 2)) for _ in range(50)]  # Some are past a cut.
    links[-2:] = [links[0][:0]] * 2
    pairs["alignment"], seen = Sequences.of([pair_links.ravel() for pair_links in links]), []
    for batch in Batches(pairs, 128, 0, 4, sentences=sentences).one_epoch():
        assert not sentences or (batch.target.segments.max() == 1 and len(batch.target.tokens) == 8)
        for row, tokens in enumerate(batch.target.tokens):
            expected = np.zeros_like(batch.streams["alignment"].tokens[row])
            for pair in np.unique(tokens[tokens > 0]) - 1:
                slots_by_stream = {
                    name: np.flatnonzero(batch.streams[name].tokens[row] == pair + 1) for name in lengths
                }
                assert all(len(slots_by_stream[name]) == lengths[name][pair] for name in lengths)
                assert (
                    len({batch.streams[name].segments[row, slots[0]] for name, slots in slots_by_stream.items()}) == 1
                )
                for source, target in links[pair]:
                    expected[
                        slots_by_stream["target"][target : target + 1], slots_by_stream["source"][source : source + 1]
                    ] = 1
                seen.append(pair)
            np.testing.assert_array_equal(batch.streams["alignment"].tokens[row], expected)
    assert sorted(seen) == list(range(50))


def test_read_shows_each_stream(cli, stream_task):
    first = json.loads(cli("read", files(stream_task, "dev")).out.splitlines()[0])
    assert list(first) == ["source", "target", "alignment", "source2", "source_factor1", "target_factor1"]
    assert first["source2"] == helpers.read_lines(stream_task / "dev.verb")[0]


@pytest.mark.parametrize(
    ("flag", "roles", "cause"),
    [
        ("--train", {**ALL, "source_factor": "verb"}, "train.verb, line 1: source_factor1 has 2 values"),
        ("--dev", {**ALL, "target_factor": "verb"}, "dev.verb, line 1: target_factor1 has 2 values"),
        ("--dev", INPUTS, "lacks target_factor1"),
        ("--dev", {**ALL, "source_factor2": "number"}, "has source_factor2"),
        ("--train", {**ALL, "alignment": "pos"}, "is no link"),
        ("--train", {**ALL, "source_factor3": "number"}, "no source_factor2"),
        ("--train", {"source_factors": "number"}, "Did you mean source_factor?"),
        ("--train", {**ALL, "target_prefix": "es"}, "is for translating"),
    ],
)
def test_streams_that_do_not_fit_are_refused_before_training(cli, stream_task, tmp_path, flag, roles, cause):
    arguments = [text for text in flags(stream_task) if not text.startswith(flag)] + [
        f"{flag}={files(stream_task, flag[2:], roles)}"
    ]
    assert cause in cli("train", *arguments, f"--workdir={tmp_path / 'run'}", status=2).err
    assert not (tmp_path / "run" / "data.json").exists()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model.source_factor_widths": 8}, "combined by sum, and so must have model.width=32"),
        ({"model.target_factor_combine": "sum,concat"}, "has 2 value(s), but the data has 1 target factor(s)"),
        ({"model.source_factor_combine": "product"}, "sum or average or concat"),
        ({"vocab.shared_factors": "source_factor2"}, "the data has source_factor1, target_factor1"),
        ({"vocab.shared_factors": "target_factor", "vocab.kind": "byte"}, "a model predicts one"),
        ({"model.prepend_input": True}, "does not work with source2"),
        ({"model.sources": 3}, "the training data makes it 2"),
        ({"model.cell": "lstm"}, "model.cell is for model.name=rnn"),
        ({"model.name": "rnn", "model.positions": "relative"}, "model.positions is for model.name=transformer"),
        ({"train.r_drop": 5, "model.dropout": 0}, "there is none"),
        ({"optimizer.schedule": "plateau", "train.patience": 3}, "before its rate falls"),
        ({"train.metrics": "command"}, "train.validation_command"),
    ],
)
def test_settings_that_do_not_fit_are_refused_by_name(cli, stream_task, settings, cause):
    assert cause in cli("config", *flags(stream_task, **settings), status=2).err


@given(st.lists(st.lists(st.lists(st.integers(0, 300), max_size=2), max_size=3), min_size=1, max_size=3))
def test_empty_sequences_and_shards_may_stand_anywhere(shards):
    parts = list(map(Sequences.of, shards))
    whole = Sequences.end_to_end([part.shards[0] for part in parts], np.concatenate([part.lengths for part in parts]))
    assert [ids.tolist() for ids in whole] == [ids for shard in shards for ids in shard]


def test_a_duplicate_repeats_every_source_and_an_empty_stream_is_pointed_out(cli, stream_task, tmp_path):
    for name, lines in {"en": "aaab", "es": "cccd", "fr": "xyxx", "align": [""] * 4}.items():
        helpers.write_lines(tmp_path / f"a.{name}", lines)
    train = f"--train={files(tmp_path, 'a', {'source2': 'fr', 'alignment': 'align'})}"
    log = cli(
        "config", train, f"--dev={files(stream_task, 'dev', {'source2': 'verb'})}", "--config.data.drop_duplicates=true"
    ).err
    assert (
        f"dropped 1 with the same text as an earlier pair (see data.drop_duplicates); the first is at {tmp_path}" in log
    )
    assert "a.en:3" in log
    assert "every line of alignment is empty" in log


def fit_line(line, settings):
    """The request of a line for a model with those settings, and the messages of its issues."""
    request = fit_to_model(next(requests_from([line])), Config().updated(settings), takes_prefix=True)
    return request, " ".join(issue.message for issue in request.issues)


@pytest.mark.parametrize(
    "line",
    [
        {"source": "a b", "source_factor": "X Y", "id": 7, "target_prefix": None},
        {"source": "a b", "source_factor1": ["X", "Y"], "factors": [["Z"]]},
        {"text": "a b", "factors": ["X Y"]},
    ],
)
def test_a_line_is_read_as_users_write_it(line):
    request, issues = fit_line(line, {"model.source_factors": [5]})
    assert (request.id, request.text, request.streams) == (1, "a b", {"source_factor1": "X Y"})
    assert ("is not read" in issues) == ("source" in line)


def test_an_empty_first_source_is_pointed_out_and_a_blank_line_needs_no_streams():
    for line in ("", {}, {"source": "", "target_prefix": "a"}):
        request, issues = fit_line(line, {"model.sources": 2})
        assert request.text == issues == ""
    request, issues = fit_line({"source": "", "source2": "a"}, {"model.sources": 2})
    assert request.text == "" and "first source is empty" in issues


def test_a_link_outside_its_pair_is_refused(cli, tmp_path):
    for name, line in {"en": "a b", "es": "c", "align": "0-0 1-1"}.items():
        helpers.write_lines(tmp_path / f"a.{name}", [line])
    assert "a.align, line 1: the link 1-1" in cli("read", files(tmp_path, "a", {"alignment": "align"}), status=2).err


def test_a_prepared_folder_keeps_its_streams(cli, stream_task, tmp_path):
    cli("prepare", *flags(stream_task), f"--output={tmp_path / 'data'}")
    model = json.loads(cli("config", f"--train={tmp_path / 'data'}").out)["model"]
    assert [model[key] for key in ("sources", "source_factors", "target_factors")] == [2, [5], [5]]
    assert model["alignment_weight"] == 0.1
    assert "serves only alone" in cli("config", *[f"--train={tmp_path / 'data'}"] * 2, status=2).err
