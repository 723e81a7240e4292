"""Distillation from the parent: its loss, its rows, the sentences that it makes up, and when it is on."""

import collections
import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import scipy.special
import scipy.stats
from etils import epath

import nmt_jax
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import open_model
from nmt_jax.data.batches import Batches
from nmt_jax.data.tokens import Sequences
from nmt_jax.text import profile
from nmt_jax.training import distillation
from nmt_jax.training.parent_outputs import make_up_sentences
from nmt_jax.vocab.subwords import train_characters, train_subwords
from tests import helpers

NEW_PAIRS = [(f"{verb} the {noun}", f"{verb}r {noun}s") for verb in ("Open", "Save", "Move") for noun in helpers.NOUNS]


def test_the_divergence_is_that_of_the_top_tokens_and_of_the_rest_as_one():
    teacher_logits, student_logits = np.random.default_rng(0).normal(size=(2, 9)).astype("f4")
    teacher, student = map(scipy.special.softmax, (teacher_logits, student_logits))
    top = np.argsort(-teacher)[:4]
    expected = scipy.stats.entropy(*([*probs[top], 1 - probs[top].sum()] for probs in (teacher, student)))
    divergence = jax.jit(jax.value_and_grad(distillation.top_k_divergence))
    assert divergence(student_logits, top, teacher[top])[0] == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(np.hstack(divergence(teacher_logits, top, teacher[top])), 0, atol=1e-6)
    certain = divergence(np.float32([99] + [0] * 8), np.arange(4), np.float32([1, 0, 0, 0]))
    np.testing.assert_allclose(np.hstack(certain), 0, atol=1e-6)


def test_each_token_of_the_parent_s_rows_has_its_own_distribution_on_any_host():
    lengths = np.random.default_rng(0).integers(2, 20, 50).astype(np.int32)
    tokens = np.arange(1, 1 + lengths.sum(), dtype=np.int32)
    top_ids = tokens[:, None] + np.arange(distillation.TOP_K, dtype=np.int32)
    outputs = distillation.ParentOutputs(-tokens, lengths, tokens, lengths, top_ids, 1 / top_ids.astype("f4"))
    pairs = dict.fromkeys(("source", "target"), Sequences.of([[5, 1]] * 300))
    batches = Batches(pairs, 384, 0, shards=4)
    rows = distillation.ParentRows(outputs, batches, seed=0)

    streams = rows(3, None)
    source, target, ids, probs = (stream.tokens for stream in streams.values())
    np.testing.assert_array_equal(source, -target)
    np.testing.assert_array_equal(ids[target > 0][:, 0], target[target > 0])
    np.testing.assert_allclose(probs, 1 / ids)
    assert target[: batches.rows].any(axis=1).all() and not target[batches.rows :].any()
    np.testing.assert_equal(rows(3, np.array([2, 3])), jax.tree.map(lambda array: array[2:4], streams))
    abstract = distillation.abstract_streams(batches.padded_rows, batches.row_lengths)
    assert jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), streams) == abstract


def test_made_up_sentences_have_the_words_and_the_length_of_the_parent_s_text():
    sources, targets = zip(*helpers.pairs(500, seed=0), strict=True)
    side = profile.measure(sources, targets, is_all_text=True).source
    made_up = make_up_sentences(side, train_characters(sources, 50), 500, np.random.default_rng(0))
    real_counts, counts = (
        collections.Counter(" ".join(lines).replace(".", "").split()) for lines in (sources, made_up)
    )
    assert counts.keys() == real_counts.keys()
    assert all(counts[word] == pytest.approx(count, rel=0.35) for word, count in real_counts.items())
    assert all(line.startswith("The") and line.endswith(".") for line in made_up)


@pytest.mark.parametrize("text", ["the small cat sees the dog", "小猫看见了那只老狗"])
@pytest.mark.parametrize("learn", [train_subwords, train_characters])
def test_with_no_words_to_draw_sentences_are_made_of_the_vocabulary_s_tokens(text, learn):
    side = None if " " in text else profile.measure([text], [text], is_all_text=True).source
    made_up = make_up_sentences(side, learn([text] * 20, 300), 30, np.random.default_rng(0))
    assert len(set(made_up)) == 30
    assert set("".join(made_up)) <= {*text, " ", ".", "a"}  # Every subword vocabulary has an "a".


def new_corpus(folder):
    sides = zip(("en", "es"), zip(*NEW_PAIRS, strict=True), strict=True)
    return ",".join(str(helpers.write_lines(folder / f"new.{code}", lines)) for code, lines in sides)


def test_it_is_on_only_for_a_little_text_in_the_languages_of_one_of_our_models(task, trained, nllb, cli, tmp_path):
    def weight(*flags):
        return json.loads(cli("config", f"--dev={helpers.corpus(task, 'dev')}", *flags).out)["init"]["distill"]

    little, ours = f"--train={new_corpus(tmp_path)}", f"--init={trained}"
    assert weight(little, ours) > 0
    assert weight(little, ours, "--config.init.distill=0") == 0
    assert weight(f"--train={helpers.corpus(task, 'train')}", ours) == 0
    assert weight(little, ours, "--target_lang=pt") == 0
    assert weight(little, f"--init=hf:{nllb}") == 0

    record = json.loads(cli("config", little, ours).out)
    del record["init"]["distill"]
    (tmp_path / "older.json").write_text(json.dumps(record))
    assert weight(f"--config={tmp_path / 'older.json'}") == 0
    assert "is for fine-tuning" in cli("config", little, "--config.init.distill=1", status=2).err


@pytest.mark.full
@pytest.mark.parametrize("has_profile", [True, False])
def test_a_model_learns_new_text_and_keeps_the_old(task, trained, tmp_path, has_profile):
    parent = open_model(trained)
    profiles = parent.profiles if has_profile else {}
    model_folder.save(epath.Path(tmp_path / "parent"), dataclasses.replace(parent, profiles=profiles))
    sources, targets = (helpers.read_lines(task / f"test.{code}") for code in ("en", "es"))

    def tune(name, settings):
        settings |= {"optimizer.learning_rate": 0.02, "train.metrics": "chrf", "data.drop_dev_overlap": False}
        corpus = new_corpus(tmp_path)
        result = nmt_jax.train(settings, train=corpus, dev=corpus, init=tmp_path / "parent", workdir=tmp_path / name)
        translations = nmt_jax.Translator(result.workdir).translate(sources, beam=1)
        return result.dev_scores["chrf"], sum(map(str.__eq__, translations, targets))

    (new_score, kept), (plain_score, plainly_kept) = tune("default", {}), tune("plain", {"init.distill": 0})
    assert new_score >= 0.9 * plain_score
    assert kept >= 36 > 20 > plainly_kept


@pytest.mark.full
@pytest.mark.parametrize("more", [{}, {"init.lora_rank": 4, "init.freeze": "encoder", "train.accumulate": 2}])
def test_a_run_resumes_exactly_without_its_parent(task, trained, cli, tmp_path, more):
    parent, whole, cut = shutil.copytree(trained / "model", tmp_path / "parent"), tmp_path / "whole", tmp_path / "cut"
    settings = {"train.steps": 20, "train.eval_every": 10, **more}
    flags = ["train", f"--train={new_corpus(tmp_path)}", f"--dev={helpers.corpus(task, 'dev')}", f"--init={parent}"]
    assert "made-up sentences" in cli(*flags, f"--workdir={whole}", *helpers.flags_of(settings)).err
    shutil.rmtree(parent)
    shutil.copytree(whole, cut)
    shutil.rmtree(cut / "checkpoints" / "20")
    cli(*flags, f"--workdir={cut}")
    np.testing.assert_equal(open_model(cut, 20).weights, open_model(whole, 20).weights)
    assert [record["step"] for record in helpers.metrics(cut)] == [0, 10, 20]
    assert open_model(cut, average=2).weights.keys() == open_model(trained).weights.keys()


@pytest.mark.full
def test_two_hosts_distil_as_one_does(task, trained, cli, tmp_path):
    flags = ["train", f"--train={new_corpus(tmp_path)}", f"--dev={helpers.corpus(task, 'dev')}", f"--init={trained}"]
    flags += helpers.flags_of({"train.steps": 10, "mesh.fsdp": 2, "model.dtype": "float32"})
    cli(*flags, f"--workdir={tmp_path / 'one'}")
    with helpers.hosts(*flags, f"--workdir={tmp_path / 'two'}", folder=tmp_path) as children:
        helpers.finish(children, tmp_path)
    one, two = ([record["dev/loss"] for record in helpers.metrics(tmp_path / name)] for name in ("one", "two"))
    assert one == pytest.approx(two, rel=1e-3)
