"""What each task sets, refuses and prepares, with no training."""

import json

import pytest

from nmt_jax import tasks
from nmt_jax.config.loading import shipped_configs
from nmt_jax.records import Direction
from nmt_jax.training.config_layers import add_task_layer, user_layers
from nmt_jax.vocab import load_vocabulary
from tests import helpers
from tests.data.helpers import set_up_run
from tests.models.user_architectures import scratch_registry
from tests.problems.helpers import isolated_problems


def begin(**settings):
    return set_up_run({name.replace("__", "."): value for name, value in settings.items()})


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("data.task=tagging data.cut_long=true", "data.cut_long=true does not work with data.task=tagging"),
        ("data.task=language_model model.encoder_layers=2", "model.encoder_layers=2 does not work"),
        ("data.task=language_model train.metrics=bleu", "takes some of perplexity, word_perplexity"),
        ("data.task=classification model.encoder_layers=0", "needs an encoder"),
        ("data.task=classification data.fields=a", "takes 2 or 3"),
        ("data.tokenizer=words", "data.tokenizer=words does not work with data.task=translation"),
        ("model.encoder_layers=0", "Set model.prepend_input=true"),
        ("model.prepend_input=true vocab.shared=false", "one vocabulary"),
        ("problem.name=snli_rev", "a suffix acts on translation"),
    ],
)
def test_what_cannot_work_is_refused_by_name(cli, flags, cause):
    assert cause in cli("config", *(f"--config.{flag}" for flag in flags.split()), status=2).err


def test_every_example_config_is_complete():
    with isolated_problems(), scratch_registry():
        configs = {name: add_task_layer(user_layers(name, {})).partial() for name in shipped_configs()}
    for name in set(tasks.TASKS) - {tasks.DEFAULT.name}:
        assert configs[name].data.task == name
    assert configs["multilingual"].data.directions == ("en:cs", "en:de", "en:fr")
    assert user_layers(None, {"problem.name": "multi30k_en_many_rev"}).partial().data.target_lang == "en"


@pytest.mark.parametrize("shared", [True, False])
def test_each_source_names_its_target_and_prepared_data_remembers(cli, tmp_path, shared):
    table = helpers.write_lines(tmp_path / "a.tsv", ["en\tde\tfr", "One\tEins\tUn", "<to fr> Two\tZwei\tDeux"])
    corpora = [f"--{flag}=en:{code}:{table}" for flag in ("train", "dev") for code in ("de", "fr")]
    cli(
        "prepare",
        *corpora,
        "--config.vocab.kind=word",
        f"--config.vocab.shared={shared}",
        f"--output={tmp_path / 'out'}",
    )
    setup = begin(data__train=(str(tmp_path / "out"),))
    vocab, sources = setup.dataset.vocab, list(setup.dataset.train["source"])
    tokens = vocab.tokenizer_spec().tokens_by_side["source"]
    assert [tokens[ids[0]] for ids in sources] == ["<to de>"] * 2 + ["<to fr>"] * 2
    assert [(pair.source, pair.target, pair.direction) for pair in setup.store][-1] == ("<to fr> Two", "Deux", "en:fr")
    assert setup.config.data.directions == ("en:de", "en:fr")
    again = load_vocabulary(vocab.kind, vocab.to_bytes()).for_direction(Direction("", "fra"))
    assert again.encode(["One"]) == [sources[2].tolist()]


def test_an_imported_parent_gets_each_directions_tokens(nllb, task):
    corpora = helpers.corpus(task, "dev"), f"es:qaa:{task / 'dev.es'},{task / 'dev.en'}"
    setup = begin(init__model=f"hf:{nllb}", data__train=corpora, data__dev=corpora)
    tokens, pairs = setup.dataset.vocab.tokenizer_spec().tokens, setup.dataset.train
    first_tokens = [[tokens[ids[0]] for ids in pairs[side]] for side in ("source", "target")]
    assert set(zip(*first_tokens, strict=True)) == {("eng_Latn", "spa_Latn"), ("spa_Latn", "qaa_Latn")}


def test_a_corpus_with_no_direction_is_named(cli, task, tmp_path):
    corpora = [
        helpers.corpus(task, "dev"),
        f"{task / 'dev.es'},{task / 'dev.en'}",
        helpers.write_lines(tmp_path / "a.tsv", ["a\tb"]),
    ]
    flags = [f"--train={corpus}" for corpus in corpora]
    assert "a.tsv: a multilingual model needs its languages" in cli("config", *flags, status=2).err
    one_direction = json.loads(cli("config", *flags, "--source_lang=en", "--target_lang=es").out)
    assert one_direction["data"]["directions"] == []


def test_a_language_model_drops_no_long_line_and_keeps_its_mixture(tmp_path):
    corpora = tuple(
        str(helpers.write_lines(tmp_path / name, lines)) for name, lines in {"a": ["x" * 99], "b": "yz"}.items()
    )
    settings = {
        "data__task": "language_model",
        "vocab__kind": "byte",
        "data__max_length": 10,
        "data__weights": (1.0, 3.0),
    }
    dataset = begin(data__train=corpora, data__dev=corpora[:1], data__drop_dev_overlap=False, **settings).dataset
    assert list(dataset.train) == ["target"]
    assert dataset.train["target"].lengths.tolist() == [10] * 10 + [2, 2]
    assert dataset.shares == [(10, 0.25), (2, 0.75)]


def test_the_input_is_prepended_to_the_target(tmp_path):
    corpus = (str(helpers.write_lines(tmp_path / "a.tsv", ["a b\tc", "b\ta c"])),)
    dataset = begin(data__train=corpus, data__dev=corpus, vocab__kind="word", model__prepend_input=True).dataset
    assert [ids.tolist() for ids in dataset.train["target"]] == [[3, 4, 1, 5, 1], [4, 1, 3, 5, 1]]


@pytest.mark.parametrize(
    ("task", "rows"), [("tagging", "words,tags\nab c,X Y\nc,Y"), ("classification", "1,2,3\nab,c d,X Y\nc,c,Y")]
)
def test_prepared_labels_read_back(cli, tmp_path, task, rows):
    (table := tmp_path / "a.csv").write_text(rows)
    flags = [f"--config.data.task={task}"]
    if task == "classification":
        flags.append("--config.data.fields=1,2,3")
    cli("prepare", f"--train={table}", *flags, "--config.vocab.kind=byte", f"--output={tmp_path / 'out'}")
    assert cli("read", tmp_path / "out").out == cli("read", table, *flags).out
    assert begin(data__train=(str(tmp_path / "out"),)).config.data.task == task


def test_outputs_that_cannot_be_right_are_named(cli, tmp_path):
    test, hypotheses = helpers.write_lines(tmp_path / "a", ["a X", "b Y"]), helpers.write_lines(tmp_path / "b", ["x"])
    output = cli("evaluate", f"--hypotheses={hypotheses}", f"--test={test}", "--config.data.task=tagging")
    assert "has not one tag for each word" in output.err
    assert "No output is a label" in output.err
