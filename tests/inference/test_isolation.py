"""A line's result depends on no other line, call or thread, and a `Translator` leaves its process alone."""

import concurrent.futures
import itertools
import re
import sys
import types

import psutil
import pytest

from nmt_jax import Translator, UserError
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.inference.request import requests_from
from tests import helpers

CAT = "The cat sees the red dog."
LINES = [CAT] * 6


@pytest.fixture(scope="module")
def translator(trained):
    return Translator(trained, max_tokens=8)


def sample(translator, lines, n=1, seed=1, batch_size=4):
    samples = translator.sample(lines, n, temperature=3, seed=seed, batch_size=batch_size)
    return [sorted(translation.text for translation in translations) for translations in samples]


def sample_windows(translator, windows):
    """Samples as the command does, which splits lines and protects placeholders."""
    requests = requests_from(itertools.chain(*windows), seed=1)
    batches = [list(itertools.islice(requests, len(window))) for window in windows]
    results = translator.stream_batches(batches, translator.options(batch_size=4, temperature=3))
    return [translations[0].text for batch in results for _, translations in batch]


def test_each_line_sample_and_seed_has_its_own_draw(translator):
    texts = [text for seed in (1, 2) for texts in sample(translator, LINES, 3, seed) for text in texts]
    assert len(set(texts)) == 36
    (sentences,) = sample_windows(translator, [[f"{CAT}\t{CAT}\t{CAT}"]])
    assert len(set(sentences.split("\t"))) >= 3


@pytest.mark.full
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


def test_threads_may_share_a_translator_from_its_first_call(model, task, tmp_path):
    glossary = helpers.write_lines(tmp_path / "terms.tsv", ["cat\tlobo"])
    lines = [*helpers.read_lines(task / "test.en")[:6], "The cat sees <b>the dog</b>. The wolf hears %s.", "12"]

    def call(translator, index):
        line = lines[index % len(lines)]
        if index % 3:
            return translator.translate([line], beam=2)
        return round(translator.score([line], ["El gato."])[0], 3)

    shared, serial = Translator(model, glossary=glossary), Translator(model, glossary=glossary)
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, [shared] * 24, range(24))) == [call(serial, index) for index in range(24)]


def test_two_translators_take_different_devices_and_expose_their_weights(trained):
    for number in (0, 1):
        translator = Translator(trained, devices=[number])
        assert {device.id for weight in translator.weights.values() for device in weight.devices()} == {number}
        assert translator.translate([CAT], beam=1) == ["El gato ve el perro rojo."]
        assert translator.tokenizer.decode(translator.tokenizer.encode([CAT])[0][:-1], "source") == CAT


LEAVES_THE_PROCESS_ALONE = """
import ctypes, logging, os, sys, warnings
import flax.nnx, jax, nmt_jax

def settings():
    return dict(jax.config.values), warnings.showwarning, dict(os.environ), list(logging.root.handlers)

def refuse_mallopt(event, arguments):
    assert (event, *arguments[1:]) != ("ctypes.dlsym", "mallopt")

before = settings()
sys.addaudithook(refuse_mallopt)
print(*nmt_jax.Translator(sys.argv[1], devices="cpu").translate(["The cat sees the dog."], beam=1))
assert settings() == before
"""


def test_a_translator_changes_no_setting_of_its_process(trained):
    output = helpers.process(command=[sys.executable, "-c", LEAVES_THE_PROCESS_ALONE, str(trained)])
    assert output.out == "El gato ve el perro.\n"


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
