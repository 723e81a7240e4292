"""Training on a translation memory."""

import json
import random
import re

import pytest

import nmt_jax
from tests import helpers


@pytest.mark.full
def test_a_tagged_memory_teaches_where_tags_go_and_keeps_a_test_set(cli, tmp_path):
    """The tag is around an adjective, which moves behind its noun."""
    words, rng = "|".join([*helpers.ADJECTIVES, *helpers.ADJECTIVES.values()]), random.Random(0)
    tag, units = r'<bpt i="1">&lt;b&gt;</bpt>\g<0><ept i="1">&lt;/b&gt;</ept>', []
    for pair in dict.fromkeys(helpers.pairs(3000, seed=0)):
        for version in (pair, [re.sub(words, tag, text, count=1) for text in pair]):
            sides = (
                f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>'
                for code, text in zip(("en", "es"), version, strict=True)
            )
            units.append(f"<tu>{''.join(sides)}</tu>")
    rng.shuffle(units)
    file = helpers.write_lines(tmp_path / "a.tmx", ['<tmx><header srclang="en"/><body>', *units, "</body></tmx>"])
    run = tmp_path / "run"
    cli("train", f"--train={file}", f"--workdir={run}", *helpers.flags_of(helpers.TINY), "--config.train.steps=500")

    translator = nmt_jax.Translator(run)
    lines = ['The <a href="x">red</a> cat sees the dog.', "The wolf hears the <i>old</i> horse."]
    assert translator.translate(lines, beam=1) == [
        'El gato <a href="x">rojo</a> ve el perro.',
        "El lobo oye el caballo <i>viejo</i>.",
    ]

    test = [json.loads(line)["source"] for line in helpers.read_lines(run / "held_out_test.jsonl")]
    held_out = [
        example["streams"]["source"] for example in json.loads((run / "prepared" / "prepared.json").read_text())["dev"]
    ]
    plain = [re.sub(r"\{\d\}", "", text) for text in held_out]
    assert all(plain.count(text) == 2 for text in plain)
    assert all(held_out.count(text) and re.sub(r"\{\d\}", "", text) in test for text in test)
    assert json.loads(cli("evaluate", f"--model={run}", "--json", "--beam=1").out)["sentences"] == len(test) > 50
