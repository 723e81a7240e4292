"""A CTranslate2 export scores and translates as its model does in JAX, or is refused by name."""

import dataclasses
import itertools
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from etils import epath

import nmt_jax
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import with_direction, with_dtype
from nmt_jax.config.keys import keys_of
from nmt_jax.config.model import TransformerConfig
from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError
from nmt_jax.exporters import ctranslate2_int8, write_export
from nmt_jax.exporters.ctranslate2_int8 import smooth_output
from nmt_jax.inference import load
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests, length_limit
from nmt_jax.records import Direction
from tests import helpers
from tests.bucket import Bucket
from tests.checkpoints.pretrained import published
from tests.exporters import random_models

LANGUAGES = {"source_lang": "en", "target_lang": "es"}
LINES = [*(source for source, _ in random_models.PAIRS[:6]), "cat", "ɓ </s> ▁"]
BART = {"norm": "layer", "gated": False, "biases": True}
OPTIONS = {
    "default": {"decoder_layers": 2},
    "t5": {"positions": "relative", "head_size": 6, "activation": "gelu_tanh", "tied_output": False},
    "marian": {**BART, "positions": "sinusoidal", "norm_first": False, "output_bias": True, "activation": "gelu"},
    "nllb": {**BART, "positions": "fairseq", "activation": "relu", "norm_epsilon": 0.1},
}


def exported(model, folder, dtype=None):
    """Exports `model`, and returns the backend that runs the export."""
    write_export(model, epath.Path(folder), "ctranslate2", dtype)
    return load.load_model(str(folder), direction=Direction("en", "es")).backend


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def manuals_program():
    return re.search(
        r"```python\n(.*?)```", Path(__file__).parents[2].joinpath("docs/ctranslate2.md").read_text("utf-8"), re.S
    )[1]


def check_scores(model, folder):
    sources = random_models.sequences(model.vocab, [1, 9, MAX_SOURCE_TOKENS])
    targets = random_models.sequences(model.vocab, [MAX_SOURCE_TOKENS, 1, 12])
    expected = random_models.scores(model, sources, targets)
    np.testing.assert_allclose(
        exported(model, folder).score(encoded_requests(sources), targets), expected, rtol=2e-6, atol=1e-3
    )


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_scores_are_ours_at_every_length(options, tmp_path):
    check_scores(random_models.model(**options), tmp_path)


@pytest.mark.full
@pytest.mark.parametrize("seed", range(40))
def test_any_mixture_of_options_is_exported_rightly(seed, tmp_path):
    rng = np.random.default_rng(seed)
    keys = keys_of(TransformerConfig, "")
    choices = {name: key.choices or (False, True) for name, key in keys.items() if key.choices or key.type is bool}
    choices |= {"heads": (1, 2, 4), "head_size": (0, 2, 10), "norm_epsilon": (1e-6, 0.1), "encoder_layers": (1, 2)}
    choices |= {"relative_buckets": (4, 7, 32), "relative_distance": (20, 128)}
    choices |= {"writes": ("text",), "prepend_input": (False,)}  # The other values of these keys are refused.
    choices |= {"attention_biases": ("none",), "qk_norm": ("none",), "branch_norms": (False,)}
    options = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    check_scores(random_models.model(**options), tmp_path)


@pytest.fixture(scope="module")
def multilingual(tmp_path_factory):
    """A model folder, and its export without languages. Some of its translations end, and some reach their limit."""
    folder = tmp_path_factory.mktemp("multilingual")
    model = random_models.model(random_models.multilingual_vocab(), **OPTIONS["marian"], tied_output=False)
    model.weights["untied.bias"][[1, 2]] = 6, 2  # The suppressed token would always win.
    model_folder.save(epath.Path(folder / "model"), model)
    write_export(model, epath.Path(folder / "exported"), "ctranslate2")
    return folder / "model", folder / "exported"


def test_an_export_without_languages_takes_them_later(multilingual, cli, tmp_path):
    ours, theirs = (nmt_jax.Translator(folder, **LANGUAGES) for folder in multilingual)
    lines = ["cat", "dog", "The cat", "the wolf", "ɓ"]
    expected = ours.translate(lines, beam=1, as_is=True)
    assert theirs.translate(lines, beam=1, as_is=True) == expected
    assert len(set(expected)) > 1
    np.testing.assert_allclose(theirs.score(lines, lines[::-1]), ours.score(lines, lines[::-1]), atol=1e-3)
    flags = [f"--model={multilingual[1]}", f"--input={helpers.write_lines(tmp_path / 'input', lines)}"]
    assert "needs --source_lang and --target_lang" in cli("translate", *flags, status=2).err


@pytest.mark.parametrize("unknown", ["allow", "forbid"])
def test_unknown_tokens_and_repeats_are_suppressed_as_in_jax(unknown, tmp_path):
    model = random_models.model(random_models.multilingual_vocab(), output_bias=True, tied_output=False)
    model.weights["untied.bias"][model.vocab.special.unknown] = 6
    model_folder.save(epath.Path(tmp_path / "model"), model)
    theirs = exported(model, tmp_path / "exported")
    ours = load.load_model(str(tmp_path / "model"), direction=Direction("en", "es")).backend
    requests = encoded_requests(random_models.sequences(model.vocab, [4, 6]))
    options = SearchOptions(1, 1.0, unknown=unknown, no_repeat_ngram=2)
    results, expected = ([best.ids for (best,) in backend.search(requests, options)] for backend in (theirs, ours))
    assert results == expected
    for ids in results:
        assert (model.vocab.special.unknown in ids) == (unknown == "allow")
        assert len(set(itertools.pairwise(ids))) == len(ids) - 1


@pytest.mark.parametrize(("beam", "penalty"), [(1, 1.0), (3, 1.0), (4, 0.0), (100, 0.6)])
def test_search_keeps_our_rules_in_any_batch(multilingual, beam, penalty):
    model = load.load_model(str(multilingual[1]), direction=Direction("en", "es"))
    config, vocab, backend = model.config, model.vocab, model.backend
    sources, special = random_models.sequences(vocab, [2, 3, 3, 4, 5, 8, 13, 21]), vocab.special
    results = backend.search(encoded_requests(sources), SearchOptions(beam, penalty, n_best=min(beam, 3)))
    for source, candidates in zip(sources, results, strict=True):
        (alone,) = backend.search(encoded_requests([source]), SearchOptions(beam, penalty, n_best=min(beam, 3)))
        assert [ids for ids, _ in candidates] == [ids for ids, _ in alone]
        assert len({tuple(ids) for ids, _ in candidates}) == min(beam, 3)
        assert all(first.score >= second.score for first, second in itertools.pairwise(candidates))
        for ids, _ in candidates:
            assert (ids[0],) == special.forced_prefix
            assert 1 < len(ids) < length_limit(len(source), config.decode)
            assert not {*special.suppressed, special.eos} & set(ids)
    assert backend.search(encoded_requests([[special.eos]]), SearchOptions(beam, penalty, n_best=beam)) == [
        [(list(special.forced_prefix), 0)]
    ]


def test_a_search_score_is_ours_whether_or_not_the_limit_stops_it(tmp_path):
    model = random_models.model(random_models.multilingual_vocab(), output_bias=True, tied_output=False)
    model.weights["untied.bias"][[1, 2]] = -30, 1.5
    backend, sources = exported(model, tmp_path), random_models.sequences(model.vocab, list(range(2, 30)))
    stopped = set()
    for beam in (1, 2):
        for source, ((ids, score),) in zip(
            sources, backend.search(encoded_requests(sources), SearchOptions(beam, 0.7)), strict=True
        ):
            target = [*ids, model.vocab.special.eos]
            total, at_once = backend.score(encoded_requests([source] * 2), [target, [ids[0], target[-1]]])
            stopped.add(at_limit := len(target) == length_limit(len(source), model.config.decode))
            total -= 0 if at_limit else np.log1p(-np.exp(at_once))  # The others share an end that comes too soon.
            assert score == pytest.approx(total / len(target) ** 0.7, abs=1e-3)
    assert stopped == {False, True}


@pytest.mark.parametrize("positions", ["fairseq", "rotary"])
def test_the_longest_translation_is_not_cut(positions, tmp_path):
    model = random_models.model(positions=positions, output_bias=True)
    model.weights["embedding.bias"][model.vocab.special.eos] = -100
    sources = random_models.sequences(model.vocab, [MAX_SOURCE_TOKENS])
    (((ids, _),),) = exported(model, tmp_path).search(encoded_requests(sources), SearchOptions(1, 1.0))
    assert len(ids) + 1 == length_limit(MAX_SOURCE_TOKENS, model.config.decode)


@pytest.mark.parametrize("options", ["default", "t5", "marian"])
def test_int8_withstands_outliers_in_the_last_norm(options, tmp_path, monkeypatch):
    model = random_models.model(**OPTIONS[options])
    norm = "decoder.layers.0.ffn_norm" if options == "marian" else "decoder.norm"
    model.weights[f"{norm}.scale"][0] *= 300
    model.weights["untied.matrix" if options == "t5" else "embedding.matrix"][:, 0] /= 300
    pairs = random_models.pairs(model.vocab, 50)
    exact = np.array(exported(model, tmp_path).score(*pairs))
    plain = load.load_model(str(tmp_path), dtype="int8").backend.score(*pairs)
    error = np.abs(exported(model, tmp_path, "int8").score(*pairs) - exact).mean()
    assert error < np.abs(plain - exact).mean() / 3
    np.testing.assert_allclose(exported(smooth_output(model), tmp_path).score(*pairs), exact, atol=1e-3)
    # Without VNNI, `plain` also saturates. This baseline lacks only the smoothing, on any processor.
    monkeypatch.setattr(ctranslate2_int8, "smooth_output", lambda model: model)
    assert error < np.abs(exported(model, tmp_path, "int8").score(*pairs) - exact).mean() / 3


def test_an_even_model_keeps_its_one_table():
    assert smooth_output(random_models.model()).config.model.tied_output


def test_weights_stored_in_bfloat16_are_not_rounded_again(tmp_path):
    model = random_models.model()
    weights = with_dtype(model, "bfloat16").weights
    write_export(dataclasses.replace(model, weights=weights), epath.Path(tmp_path), "ctranslate2")
    assert json.loads((tmp_path / "ctranslate2.json").read_bytes())["dtype"] == "float32"
    binary = (tmp_path / "model.bin").read_bytes()
    assert all(binary.count(weights[name].astype("float32").tobytes()) == 1 for name in weights if "matrix" in name)


@dataclasses.dataclass(frozen=True)
class LaterConfig(TransformerConfig):
    experts: int = 0


@pytest.mark.parametrize(
    ("change", "dtype", "named"),
    [
        (lambda config: config.updated({"decode.length_offset": 5}), None, "decode.length_offset"),
        (lambda config: dataclasses.replace(config, model=LaterConfig()), None, "model.experts"),
        (
            lambda config: dataclasses.replace(config, model=TransformerConfig(positions="alibi")),
            None,
            "model.positions",
        ),
        (
            lambda config: config.updated({"model.relative_buckets": 54, "model.relative_distance": 125}),
            None,
            "model.relative_buckets",
        ),
        (lambda config: config.updated({"model.gated": False}), None, "decoder.layers.0.ffn.gate"),
        (lambda config: config, "bfloat16", "dtype='bfloat16'"),
    ],
)
def test_a_refusal_names_its_cause_and_keeps_the_earlier_export(change, dtype, named, tmp_path):
    model = random_models.model(positions="relative")
    write_export(model, epath.Path(tmp_path), "ctranslate2")
    before = contents(tmp_path)
    with pytest.raises(UserError, match=named):
        write_export(
            dataclasses.replace(model, config=change(model.config)), epath.Path(tmp_path), "ctranslate2", dtype
        )
    assert contents(tmp_path) == before


def test_the_missing_extra_is_named(multilingual, cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    flags = [f"--model={multilingual[0]}", f"--output={tmp_path}", "--format=ctranslate2"]
    assert "nmt-jax[ctranslate2]" in cli("export", *flags, status=2).err
    with pytest.raises(UserError, match=r"nmt-jax\[ctranslate2\]"):
        nmt_jax.Translator(multilingual[1], **LANGUAGES)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("model.bin", b"Spec", b"Spek", "model.bin is missing or damaged"),
        ("shared_vocabulary.json", b"<pad>", b"<dap>", "shared_vocabulary.json is missing or damaged"),
        ("ctranslate2.json", b'"format_version": 1', b'"format_version": 9', "format version 9"),
        ("ctranslate2.json", b'"step"', b'"pets"', "ctranslate2.json is missing or damaged"),
        ("model.json", b'"length_offset": 0.0', b'"length_offset": 5.0', "decode.length_offset"),
    ],
)
def test_a_changed_export_is_refused(name, old, new, message, tmp_path):
    write_export(random_models.model(), epath.Path(tmp_path), "ctranslate2")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(old, new))
    with pytest.raises(UserError, match=message):
        nmt_jax.Translator(tmp_path)


@pytest.mark.parametrize("vocab", [random_models.subword_vocab, random_models.multilingual_vocab])
def test_the_manuals_program_translates_as_we_do(vocab, tmp_path, monkeypatch):
    model = random_models.model(vocab(), output_bias=True, tied_output=False)
    model.weights["untied.bias"][model.vocab.special.eos] = 7  # At the limit, we rank by EOS too.
    write_export(with_direction(model, Direction("en", "es")), epath.Path(tmp_path / "exported"), "ctranslate2")
    monkeypatch.chdir(tmp_path)
    exec(manuals_program(), program := {})
    expected = nmt_jax.Translator("exported").translate(LINES, as_is=True)
    assert list(map(program["translate"], LINES)) == expected
    assert len(set(expected)) > 1


WITHOUT_JAX = """
import sys
import nmt_jax
from nmt_jax.main import main
model, source, target = sys.argv[1:]
pair = f"{source},{target}"
for command in (["translate", "--input", source], ["score", "--input", pair], ["evaluate", "--json", "--test", pair]):
    assert main([*command, "--model", model]) == 0
print(*nmt_jax.Translator(model).translate(open(source)), sep="\\n")
assert not {"jax", "jaxlib", "flax", "torch", "transformers"} & sys.modules.keys()
"""


def test_a_trained_model_runs_without_jax_as_it_does_with_it(cli, trained, task, tmp_path):
    cli("export", f"--model={trained}", f"--output={tmp_path}", "--format=ctranslate2")
    script = [sys.executable, "-c", WITHOUT_JAX]
    lines = helpers.process(tmp_path, task / "test.en", task / "test.es", command=script).out.splitlines()
    expected = cli("translate", f"--model={trained}", f"--input={task / 'test.en'}").out.splitlines()
    assert lines[:40] == lines[81:] == expected
    scores = cli("score", f"--model={trained}", f"--input={helpers.corpus(task, 'test')}").out.split()
    np.testing.assert_allclose(np.array(lines[40:80], float), np.array(scores, float), atol=1e-3)
    ours = cli("evaluate", f"--model={trained}", f"--test={helpers.corpus(task, 'test')}", "--json").out
    assert json.loads(lines[80]) == json.loads(ours)


@pytest.mark.full
def test_an_export_lives_in_a_bucket(trained, task):
    text, flags = (task / "test.en").read_text(), [f"--model={trained}", "--output=gs://bucket/exported"]
    with Bucket() as bucket:
        environment = {**os.environ, **bucket.environment()}
        helpers.process("export", *flags, "--format=jax", env=environment)
        helpers.process("export", *flags, "--format=ctranslate2", env=environment)
        results = helpers.process("translate", "--model=gs://bucket/exported", text=text, env=environment).out
        bucket.shutdown()
    assert results == helpers.process("translate", f"--model={trained}", text=text).out
    assert "exported/weights.safetensors" not in bucket.objects
    assert bucket.refused == []


@pytest.mark.full
@pytest.mark.parametrize("family", published.FAMILIES)
def test_every_family_translates_and_scores_as_in_jax(family, cli, tmp_path):
    published.build(family, tmp_path / "parent")
    direction = dict(zip(("source_lang", "target_lang", "prefix"), published.DIRECTIONS[family], strict=True))
    ours, pairs = nmt_jax.Translator(f"hf:{tmp_path / 'parent'}", **direction), (LINES, LINES[::-1])
    flags = [f"--model=hf:{tmp_path / 'parent'}", f"--output={tmp_path / 'exported'}", "--format=ctranslate2"]
    cli("export", *flags)
    theirs = nmt_jax.Translator(tmp_path / "exported", **direction)
    assert theirs.translate(LINES, beam=1) == ours.translate(LINES, beam=1)
    np.testing.assert_allclose(theirs.score(*pairs), ours.score(*pairs), atol=1e-3)
    assert "cc-by-nc-4.0" in (tmp_path / "exported/model.json").read_text()
    cli("export", *flags, "--dtype=int8")
    rounded = nmt_jax.Translator(tmp_path / "exported", **direction)
    np.testing.assert_allclose(rounded.score(*pairs), ours.score(*pairs), rtol=0.05)
