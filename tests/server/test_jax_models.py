"""A server of the JAX backend, which must have compiled everything before it is ready."""

import concurrent.futures
import os

import pytest

from nmt_jax import Translator
from tests import helpers

ODD_LINES = ["dog", "THE CAT", "The <b>red</b> cat sees {name}.", "The horse sees 3 cats.", "cat " * 50, "x" * 300]


@pytest.mark.full
@pytest.mark.parametrize("terms", [[], ["horse\tlobo"]], ids=["plain", "glossary"])
def test_answers_are_those_of_translate_whatever_is_in_flight_and_nothing_compiles(
    trained, task, start_server, tmp_path, terms
):
    glossary = helpers.write_lines(tmp_path / "terms.tsv", terms) if terms else None
    flags = f"--model={trained}", *([f"--glossary={glossary}"] if terms else [])
    lines = [*helpers.read_lines(task / "test.en"), *ODD_LINES]
    with start_server(tmp_path, *flags, environment={**os.environ, "JAX_LOG_COMPILES": "1"}) as server:
        with concurrent.futures.ThreadPoolExecutor(16) as pool:
            whole = pool.submit(server.translate, "\n".join(lines))
            answers = [
                body["translatedText"] for body in pool.map(lambda line: server.translate(line, alternatives=3), lines)
            ]
        pair = server.call(
            "/MTRestService/TranslateJson", input="The red cat sees the dog.", srcLangCode="en", trgLangCode="es"
        )
        before, _, after = server.log.partition("Ready at")
    assert (
        answers
        == whole.result()["translatedText"].split("\n")
        == Translator(trained, glossary=glossary).translate(lines)
    )
    assert len(pair[1]["SegmentedAlignmentTargetToSource"]) == len(pair[1]["translation"].split()) == 6
    assert "Compiling" in before
    assert "Compiling" not in after
