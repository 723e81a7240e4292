"""Long lines and large files cost time and memory in proportion to their size."""

import tracemalloc

import numpy as np
import pytest

from nmt_jax import Request, Translator
from nmt_jax.checkpoints.load import open_model
from nmt_jax.inference import alignment, windows
from nmt_jax.inference.backends.base import Feature, Hypothesis, TokenAlignment
from nmt_jax.records import Example
from nmt_jax.text import placeholders
from nmt_jax.vocab.word_annotations import WordAnnotator
from tests import helpers

LINES = {
    "placeholders": lambda count: "cat " + " ".join(f"{{v{index}}}" for index in range(count)),
    "placeholders and words": lambda count: " ".join(f"cat {{v{index}}}" for index in range(count // 10)),
    "flags": lambda count: "cat " + "🇩🇪" * count,
    "marks": lambda count: "cat e" + "\u0301\u0316" * count,
    "quotes": lambda count: "cat " + '"' * count + "%s" + '"' * count,
    **{sign: lambda count, sign=sign: f"cat {sign * count} dog" for sign in ("<", "%", "{", "1", ".", " ", "1,")},
}


@pytest.mark.parametrize(
    "wrap", [str, lambda text: {"source": text}, lambda text: (text, ""), lambda text: Request(1, text)]
)
def test_windows_are_bounded_in_characters(wrap):
    items = [wrap("a" * 100_000)] * 100
    assert [len(window) for window in windows.in_windows(items)] == [20] * 5
    examples = [Example({"source": "a" * 50_000, "target": "b" * 50_000}, "file", 1)] * 30
    assert [len(window) for window in windows.in_windows(examples)] == [20, 10]


def test_a_file_of_long_lines_is_not_held_in_memory(cli, trained, tmp_path):
    def peak(count):
        file = helpers.write_lines(tmp_path / "input", [" " * 100_000] * count)
        tracemalloc.start()
        try:
            cli("translate", f"--model={trained}", f"--input={file}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) < peak(50) + 5_000_000  # The file grows by 15 MB.


def test_aligning_a_line_that_was_cut_takes_memory_for_its_tokens_only(trained):
    vocab = open_model(trained).vocab
    texts = " ".join(["cat"] * 20_000), "gato"
    ids = [*vocab.encode([texts[0]])[0][:1023], vocab.special.eos], vocab.encode([texts[1]], "target")[0]
    attention = np.zeros((16, 1024))
    attention[:, 0] = 1
    tracemalloc.start()
    try:
        links, _ = alignment.align_words(WordAnnotator(vocab), texts, ids, TokenAlignment(attention, {}))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert links == ((0, 0),)
    assert peak < 30_000_000  # A matrix of tokens by words would take 160 MB.


@pytest.fixture(scope="module")
def with_glossary(trained, tmp_path_factory):
    glossary = helpers.write_lines(tmp_path_factory.mktemp("glossary") / "terms.tsv", ["cat\tñu"])
    return Translator(trained, glossary=glossary)


@pytest.mark.full
@pytest.mark.parametrize("as_is", [False, True])
@pytest.mark.parametrize("kind", LINES)
def test_a_line_near_the_length_limit_keeps_its_placeholders_and_terms(with_glossary, monkeypatch, kind, as_is):
    """The model is a stand-in that loses them all, so every fallback runs. A quadratic step would all but hang."""
    backend = with_glossary._model.backend
    hypotheses = [Hypothesis(with_glossary.tokenizer.encode(["El perro ve."], "target")[0][:-1], -1.0)]
    monkeypatch.setattr(backend, "search", lambda requests, _: [hypotheses] * len(requests))
    monkeypatch.setattr(backend, "features", backend.features - {Feature.ALIGNMENT})
    (translation,) = with_glossary.translate([line := LINES[kind](100_000)], as_is=as_is)
    assert placeholders.are_kept(line, translation)
    assert "ñu" in translation
