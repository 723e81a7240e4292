"""A request brings its own languages, terms, prefix and seed, and its translation carries its issues."""

import json

import pytest

from nmt_jax import Request, Translator, UserError
from nmt_jax.text.terms import has_form
from tests import helpers

CAT = "The cat sees the red dog.", "El gato ve el perro rojo."


def best_texts(translator, requests, **options):
    return [translations[0].text for _, translations in translator.stream(requests, translator.options(**options))]


def test_the_terms_and_prefix_of_a_request_affect_no_other(trained):
    requests = [Request(1, CAT[0], terms=(("cat", "lobo"),)), Request(2, CAT[0]), Request(3, CAT[0], prefix="El niño ")]
    with_term, plain, with_prefix = best_texts(Translator(trained), requests)
    assert has_form(with_term, "lobo")
    assert plain == CAT[1]
    assert with_prefix.startswith("El niño ")


def test_the_terms_of_a_request_come_before_those_of_the_glossary(trained, tmp_path, caplog):
    translator = Translator(trained, glossary=helpers.write_lines(tmp_path / "terms.tsv", ["cat\tminino"]))
    requests = [Request(1, "Cat", terms=(("Cat", "michi"),)), Request(2, "Cat")]
    assert best_texts(translator, requests) == ["Michi", "Minino"]  # A label keeps its capital.
    assert "twice" not in caplog.text
    with pytest.raises(UserError, match="empty side"):
        best_texts(translator, [Request(1, "Cat", terms=(("cat", " "),))])


def test_requests_for_several_directions_share_a_stream(nllb):
    def scores(translator, target_langs):
        pairs = [(Request(1, "The cat.", target_lang=code), "El gato.") for code in target_langs]
        return next(translator.score_batches([pairs]))

    spanish, portuguese = (Translator(f"hf:{nllb}", source_lang="en", target_lang=code) for code in ("es", "pt"))
    (in_spanish,), (in_portuguese,) = scores(spanish, [""]), scores(portuguese, [""])
    assert in_spanish != pytest.approx(in_portuguese)
    assert scores(spanish, ["pt", "", "por_Latn", "es"]) == pytest.approx([in_portuguese, in_spanish] * 2, abs=1e-4)


def test_issues_reach_the_result_and_the_log_under_the_callers_name(trained, caplog):
    requests = [Request(7, "The cat sees 7 the dog."), Request(8, CAT[0])]
    translator = Translator(trained)  # By default, it would put the number back.
    results = list(translator.stream(requests, translator.options(as_is=True), name="Entry {}".format))
    assert [request for request, _ in results] == requests
    assert [[issue.kind for issue in translations[0].issues] for _, translations in results] == [["number"], []]
    assert caplog.messages == ["Entry 7: a number is changed or missing in the translation."]


def test_json_lines_have_the_issues_that_are_logged(cli, trained, tmp_path):
    lines = [json.dumps({"source": CAT[0]}), json.dumps({"source": "The cat sees 7 the dog.", "note": 1})]
    flags = f"--input={helpers.write_lines(tmp_path / 'input', lines)}", "--input_format=jsonl", "--format=jsonl"
    output = cli("translate", f"--model={trained}", "--as_is", *flags)
    clean, doubtful = (json.loads(line)["issues"] for line in output.out.splitlines())
    assert clean == []
    assert [issue["kind"] for issue in doubtful] == ["ignored_key", "number"]
    assert all(f"Line 2: {issue['message']}" in output.err for issue in doubtful)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ("The cat.", "no Request"),
        (Request("a", "The cat."), "id must"),
        (Request(1, None), "must be strings"),
        (Request(1, "The cat.", seed=-1), "seed must"),
        (Request(1, "The cat.", streams={"source2": 2}), "streams must"),
        (Request(1, "The cat.", streams={"source2": "A dog."}), "does not take"),
        (Request(1, "The cat.", terms={"cat": "gato"}), "terms must"),
    ],
)
def test_a_malformed_request_is_refused(trained, request_, cause):
    with pytest.raises(UserError, match=cause):
        list(Translator(trained).stream([request_]))
