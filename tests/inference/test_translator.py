"""`Translator` on lists of lines."""

import math

import numpy as np
import pytest

from nmt_jax import Translator, UserError
from nmt_jax.checkpoints.load import open_model
from tests import helpers

CAT, DOG = ("The cat sees the red dog.", "El gato ve el perro rojo."), ("The old dog hears the wolf.",)


@pytest.fixture(scope="module")
def translator(trained):
    return Translator(trained)


def test_empty_lines_stay_empty(translator):
    assert translator.translate([CAT[0], "", " \t", CAT[0]]) == [CAT[1], "", "", CAT[1]]
    assert translator.translate([]) == []


def test_every_sentence_of_a_line_is_translated(translator):
    parts = translator.translate([CAT[0], DOG[0]])
    assert translator.translate([f"{CAT[0]} {DOG[0]} {CAT[0]}"]) == [f"{parts[0]} {parts[1]} {parts[0]}"]


def test_a_very_long_line_is_split_with_a_warning(translator, caplog):
    first, long, last = translator.translate([CAT[0], "the cat " * 2500, CAT[0]], beam=1)
    assert first == last == CAT[1]
    assert len(long.split()) > 250  # More than one piece of the source could give.
    assert "Line 2: a sentence has more than" in caplog.text


def test_an_address_comes_out_once_or_is_flagged(translator, caplog):
    address = "https://example.org/a_b?x=y"
    assert translator.translate([f"See {address} today"], beam=1)[0].split().count(address) == 1
    translator.translate([CAT[0], f"See {address}"], beam=1, as_is=True)
    assert "Line 2: a placeholder, a tag, or a web or mail address" in caplog.text


def test_a_translation_does_not_depend_on_its_batch(translator, task):
    odd = ["dog dog red", "The wolf.", "sees the the cat white horse hears slow"]
    lines = [*odd, *helpers.read_lines(task / "test.en")]
    together = translator.translate(lines)
    assert translator.translate(lines[::-1], batch_size=5) == together[::-1]
    assert [translator.translate([line])[0] for line in odd] == together[:3]


def test_search_and_scoring_agree(translator, trained):
    (translations,) = translator.n_best([CAT[0]], 3)
    assert [translation.score for translation in translations] == sorted((t.score for t in translations), reverse=True)
    assert len({translation.text for translation in translations}) == 3
    assert sum(map(math.exp, translator.score([CAT[0]] * 3, [translation.text for translation in translations]))) <= 1
    tokens = len(open_model(trained).vocab.encode([CAT[1]])[0])
    assert translator.score(*zip(CAT)) == pytest.approx([translations[0].score * tokens], abs=1e-4)


@pytest.mark.parametrize("lines", ["one string", None, [None], [b"bytes"]])
def test_what_is_not_a_list_of_lines_is_refused(translator, lines):
    with pytest.raises(UserError):
        translator.translate(lines)


def test_a_line_with_nothing_to_translate_is_copied(translator):
    assert translator.translate(["---", " * * *"]) == ["---", " * * *"]


class Table(list):
    """Like a DataFrame, it iterates over the names of its columns."""

    columns = ("en",)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda translator: translator.translate(Table(["en"])), "one of its columns"),
        (lambda translator: translator.tokenizer.encode(Table(["en"])), "one of its columns"),
        (lambda translator: translator.tokenizer.encode("cat"), "list of texts"),
        (lambda translator: translator.tokenizer.encode([1]), "not text"),
        (lambda translator: translator.tokenizer.encode(["cat"], side="tgt"), "source or target"),
        (lambda translator: translator.tokenizer.decode([[5, 1]]), "flat list"),
        (lambda translator: translator.tokenizer.decode([-1]), "no target token -1"),
        (lambda translator: translator.tokenizer.decode([translator.tokenizer.size], "source"), "no source token"),
    ],
)
def test_a_misuse_that_would_give_a_wrong_result_is_refused(translator, call, cause):
    with pytest.raises(UserError, match=cause):
        call(translator)


def test_the_tokenizer_decodes_an_array(translator):
    (ids,) = translator.tokenizer.encode([CAT[1]], "target")
    assert translator.tokenizer.decode(np.array(ids)) == CAT[1]


def test_a_config_file_is_run_before_the_model_is_opened(tmp_path):
    code = [f"open({str(tmp_path / 'ran')!r}, 'w').close()", "def get_config(): return {}"]
    with pytest.raises(UserError, match="no such folder"):
        Translator(tmp_path / "model", config=helpers.write_lines(tmp_path / "parts.py", code))
    assert (tmp_path / "ran").exists()
