"""A line's result depends on no other line and no other call, and a batch that is too large is refused."""

import concurrent.futures
import re
import types

import psutil
import pytest

from nmt_jax import Translator, UserError
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.backends.jax_backend import JaxBackend

CAT = "The cat sees the red dog."
LINES = [CAT] * 6


@pytest.fixture(scope="module")
def translator(trained):
    return Translator(trained, max_tokens=8)


def sample(translator, lines, n=1, seed=1, batch_size=4):
    samples = translator.sample(lines, n, temperature=3, seed=seed, batch_size=batch_size)
    return [sorted(translation.text for translation in translations) for translations in samples]


def sample_windows(translator, windows):
    """As the command does, which splits lines and protects placeholders."""
    engine = translator._engine
    decoding = SearchOptions.choose(engine.config.decode, batch_size=4, temperature=3, seed=1)
    return [found[0].text for window in engine.translate(windows, decoding, False) for _, found in window]


def test_each_line_sample_and_seed_has_its_own_draw(translator):
    texts = [text for seed in (1, 2) for texts in sample(translator, LINES, 3, seed) for text in texts]
    assert len(set(texts)) == 36
    (sentences,) = sample_windows(translator, [[f"{CAT}\t{CAT}\t{CAT}"]])
    assert len(set(sentences.split("\t"))) >= 3


def test_a_draw_does_not_depend_on_other_lines_windows_or_batches(translator):
    expected = sample_windows(translator, [LINES])
    for first in ("", "12", f"{CAT} {CAT}", "The %s sees <b>the dog</b>."):
        lines = [first, *LINES[1:]]
        whole = sample_windows(translator, [lines])
        assert whole[1:] == expected[1:]
        assert sample_windows(translator, [lines[:1], lines[1:4], lines[4:]]) == whole
    assert sample(translator, ["", *LINES[1:]], 2)[1:] == sample(translator, LINES, 2, batch_size=2)[1:]


def test_threads_get_what_serial_calls_get(translator):
    calls = [(LINES[: 5 + index % 2], 1 + index % 3, index % 4) for index in range(48)]
    serial = [sample(translator, *call) for call in calls]
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda call: sample(translator, *call), calls)) == serial


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda model: model.translate(LINES, beam=256, batch_size=4096), "batch_size, which is 4096, or lower beam"),
        (lambda model: model.sample(LINES, batch_size=64), "Lower batch_size, which is 64."),
        (lambda model: model.score(LINES, LINES), "Give a small batch_size"),
    ],
)
def test_a_failed_allocation_says_what_to_lower(translator, monkeypatch, call, remedy):
    import jax

    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 99 bytes.")

    monkeypatch.setattr(JaxBackend, "_run", exhausted)
    with pytest.raises(UserError, match=f"not enough memory.*{re.escape(remedy)}"):
        call(translator)


def test_a_batch_larger_than_the_machine_is_refused_before_it_runs(translator, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=1000))
    with pytest.raises(UserError, match=r"a batch needs .* Lower batch_size"):
        sample(translator, LINES)
