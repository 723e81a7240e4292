"""Each mistake exits with status 2 and a message that names it."""

import pytest

from tests import helpers

MISTAKES = {
    "train --train=a.en,b.de": "b.de: no such file",
    "train --train=a.en,short.de": "a.en has 2 lines but short.de has 1",
    "train --train=empty.tsv": "too few to train on",
    "train": "no training data",
    "train --train=a.en,a.de --workdir=a.en/run": "a.en is not a folder",
    "train --config.model.widht=64": "Did you mean model.width?",
    "train --config.model.width=wide": "takes a whole number",
    "train --config.model.dropout=1.5": "from 0 to below 1",
    "train --config.train.minutes=nan": "train.minutes is nan",
    "train --train=a.en,a.de --config.data.directions=en-de": "as SOURCE:TARGET",
    "train --config.train.steps": "has no value",
    "train --minutes=5": "Did you mean --config.train.minutes?",
    "train --train=a.en,a.de --config.model.width=64 --config.model.heads=5": "Set model.heads to one of",
    "--config=multi30": "Did you mean multi30k?",
    "--config=wmt:huge": "wmt:base or wmt:big",
    "--config=broken.py": "broken.py, line 2: ZeroDivisionError",
    "tranlsate": "Did you mean translate?",
    "translate": "required: --model",
    "translate --modle=x": "Did you mean --model?",
    "translate --model=.": "is no model",
    "translate --model=nowhere": "no such folder",
    "translate --model={model} --input=a.en --output=a.en": "is the input",
    "translate --model={model} --input=missing --output=a.de": "no such file",
    "translate --model={model} --input=a.en --beam=0": "beam is 0",
    "translate --model={model} --input=a.en --beam=2 --n_best=3": "Raise beam",
    "translate --model={model} --input=a.en --step=7": "It has [100, 200, 300]",
    "evaluate --test=a.en,a.de": "either --model",
    "evaluate --test=a.en,a.de --hypotheses=short.de": "short.de has 1 lines but a.en,a.de has 2",
    "export --model=a --model=b --output=c": "more than once",
    "train --train=a.en,a.de,a.de": "one source and one target",
    "read empty.tsv,empty.tsv": "give each to --train",
    "read a.en,a.de --encoding=hex": "no known encoding",
    "read a.en,a.de --encoding=klingon": "no known encoding",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_is_named_and_changes_no_file(cli, command, tmp_path, monkeypatch, request):
    contents = {
        "a.en": ["one", "two"],
        "a.de": ["eins", "zwei"],
        "short.de": ["eins"],
        "empty.tsv": [],
        "broken.py": ["def get_config():", "    return 1 / 0"],
    }
    for name, lines in contents.items():
        helpers.write_lines(tmp_path / name, lines)
    model = request.getfixturevalue("trained") if "{model}" in command else None
    monkeypatch.chdir(tmp_path)
    out, err = cli(*(word.format(model=model) for word in command.split()), status=2)
    assert MISTAKES[command] in err
    assert out == ""
    assert {file.name: helpers.read_lines(file) for file in tmp_path.iterdir()} == contents


def test_a_process_prints_one_line_and_no_traceback():
    assert helpers.process("read", "missing.tsv", status=2).err == "Error: missing.tsv: no such file. Check the path.\n"
