"""The built-in sets, on made-up text in each one's layout."""

import io
import json
import shutil
import tarfile
import zipfile

import pytest

from tests.problems.helpers import read


def talk(*sentences):
    segments = "".join(f'<seg id="{number}"> {text} </seg>\n' for number, text in enumerate(sentences, 1))
    return f'<mteval>\n<doc docid="1">\n<description>On\ndogs</description>\n{segments}</doc>\n</mteval>\n'


def inference(label):
    return json.dumps(
        {"annotator_labels": [], "gold_label": label, "sentence1": "A dog runs.", "sentence2": "It moves."}
    )


SETS = {
    "iwslt17_de_en:train": (
        "de-en.zip",
        {
            "de-en/train.tags.de-en.de": '<doc docid="1" genre="lectures">\n<url>u</url>\n Danke. \n<3 dich\n</doc>\n',
            "de-en/train.tags.de-en.en": "<url>u</url>\n<title>T</title>\nThanks.\n<3 you\n<reviewer></reviewer>\n",
        },
        [("Danke.", "Thanks."), ("<3 dich", "<3 you")],
    ),
    "iwslt17_fr_en_rev:dev": (
        "fr-en.zip",
        {
            "fr-en/IWSLT17.TED.dev2010.fr-en.fr.xml": talk("R &amp; D"),
            "fr-en/IWSLT17.TED.dev2010.fr-en.en.xml": talk("R & D!"),
        },
        [("R & D!", "R & D")],
    ),
    "wikitext2:dev": (
        "wikitext-2-v1.zip",
        {"wikitext-2/wiki.valid.tokens": " \n = Dogs = \n \n A <unk> dog . \n"},
        [("", " = Dogs = "), ("", " A <unk> dog . ")],
    ),
    "sst:test": (
        "trainDevTestTrees_PTB.zip",
        {"trees/test.txt": "(4 (2 It) (3 (2 -LRB-) (4 works)))\n(0 (1 2\u00a01\\/2) (2 .))\n"},
        [("It ( works", "very positive"), ("2\u00a01\\/2 .", "very negative")],
    ),
    "sst2:test": ("SST-2.zip", {"SST-2/dev.tsv": 'sentence\tlabel\n" dull , flat \t0\n'}, [('" dull , flat', "0")]),
    "imdb:train": (
        "aclImdb_v1.tar.gz",
        {
            "aclImdb/train/pos/0_9.txt": "Fine.<br /><br />See\u0085it.",
            "aclImdb/train/neg/0_2.txt": "Dull.",
            "aclImdb/train/unsup/0_0.txt": "No label.",
            "aclImdb/train/urls_pos.txt": "u",
            "aclImdb/test/neg/0_1.txt": "Other split.",
        },
        [("Dull.", "negative"), ("Fine. See\u0085it.", "positive")],
    ),
    "snli:dev": (
        "snli_1.0.zip",
        {"snli_1.0/snli_1.0_dev.jsonl": f"{inference('-')}\n{inference('entailment')}\n"},
        [("A dog runs.\tIt moves.", "entailment")],
    ),
}


@pytest.mark.parametrize("split", SETS)
def test_a_set_is_read_from_its_archive_or_unpacked(cli, tmp_path, split):
    name, members, expected = SETS[split]
    if name.endswith(".zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, text in members.items():
                archive.writestr(member, text)
    else:
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            for member, text in members.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(text.encode())
                archive.addfile(entry, io.BytesIO(text.encode()))
    shutil.unpack_archive(tmp_path / name, tmp_path / "unpacked")
    for folder in (tmp_path, tmp_path / "unpacked", *(tmp_path / "unpacked").iterdir()):
        assert read(cli, f"problem:{split}:{folder}") == expected


def test_trec_has_a_byte_that_is_not_utf8(cli, tmp_path):
    (tmp_path / "train_5500.label").write_bytes(b"LOC:city Which is a sister\xf0city ?\nNUM:date When ?\n")
    assert read(cli, f"problem:trec:train:{tmp_path}") == [("Which is a sisterðcity ?", "LOC"), ("When ?", "NUM")]
