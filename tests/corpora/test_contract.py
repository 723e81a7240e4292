"""Every reader gives the same pairs for a file as people save it as for a clean one."""

import codecs
import gzip
import io
import json
import zipfile

import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, read_pairs
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError
from nmt_jax.io.paths import zstd

PAIRS = [
    ('"Wait, he said', "Warte"),
    ("a cat\rsleeps", "eine Katze\u2028schläft\x85\x0c"),
    ("type </s> or \\t here", " 5 m² und ½\u00a0Tasse… "),
    ("NA", "null"),
    ("我今天去学校", "Ich gehe 🙂"),
]
FORMATS = {
    "aligned": {"a.en": [source for source, _ in PAIRS], "a.de": [target for _, target in PAIRS]},
    "tsv": {"a.tsv": ["\t".join(pair) for pair in PAIRS]},
    "tsv with a header": {"a.tsv": ["ID\tTarget\tSource", *(f"{n}\t{t}\t{s}" for n, (s, t) in enumerate(PAIRS))]},
    "tsv with a title": {"a.tsv": ["My corpus", "", "English\tGerman", *("\t".join(pair) for pair in PAIRS)]},
    "tsv with every cell quoted": {
        "a.tsv": ["\t".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in [("en", "de"), *PAIRS]]
    },
    "tsv with credits": {"a.txt": ["\t".join([*pair, "CC-BY"]) for pair in PAIRS]},
    "po": {
        "a.po": [
            f'{key} "{text}"'
            for pair in PAIRS
            for key, own in zip(("msgid", "msgstr"), pair, strict=True)
            for text in [own.replace("\\", "\\\\").replace('"', '\\"').replace("\r", "\\r")]
        ]
    },
    "jsonl": {"a.jsonl": [json.dumps({"source": s, "target": t}, ensure_ascii=False) for s, t in PAIRS]},
    "jsonl by language": {"a.jsonl": [json.dumps({"translation": {"de": t, "en": s}}) for s, t in PAIRS]},
}
SAVED = {
    "clean": lambda name, text: (name, text.encode()),
    "crlf": lambda name, text: (name, text.replace("\n", "\r\n").encode()),
    "bom": lambda name, text: (name, codecs.BOM_UTF8 + text.encode()),
    "utf-16": lambda name, text: (name, text.encode("utf-16")),
    "no last line end": lambda name, text: (name, text[:-1].encode()),
    "empty rows": lambda name, text: (name, text.replace("\n", "\n\n").encode()),
    "gzip": lambda name, text: (name + ".gz", gzip.compress(text.encode())),
    "zstd": lambda name, text: (name + ".zst", zstd.compress(text.encode())),
    "zip": lambda name, text: (name + ".zip", zipped(name, text.encode())),
    "capitals": lambda name, text: (name.upper(), text.encode()),
}


def zipped(name, content):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def read(folder, contents, tally=None, encoding="utf-8"):
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    corpus = read_pairs(
        CorpusSpec.parse(",".join(str(folder / name) for name in contents), ReadOptions("en", "de", encoding))
    )
    return [(example.source, example.target) for example in (tally or DropCounts()).usable(corpus)]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMATS)
def test_pairs_come_through_unchanged(tmp_path, form, saved):
    contents = dict(SAVED[saved](name, "\n".join(lines) + "\n") for name, lines in FORMATS[form].items())
    assert read(tmp_path, contents) == PAIRS


def test_a_named_encoding_is_used(tmp_path):
    assert read(tmp_path, {"a.tsv": "Size\tGröße\n".encode("cp1252")}, encoding="cp1252") == [("Size", "Größe")]


def test_quotes_with_no_header_are_kept_with_a_warning(tmp_path, caplog):
    assert read(tmp_path, {"a.tsv": b'"Go."\t"Geh."\n'}) == [('"Go."', '"Geh."')]
    assert "every cell is in quotes" in caplog.text


def test_every_line_is_kept_or_counted(tmp_path):
    tally = DropCounts()
    pairs = read(tmp_path, {"a.tsv": b"one\teins\n\tzwei\nthree\t \nfour\tvi\ter\nfive\tfuenf\nsix\tsechs\n"}, tally)
    assert [source for source, _ in pairs] == ["one", "five", "six"]
    assert (tally.read, tally.kept) == (6, 3)
    assert "a.tsv:4" in json.dumps(tally.record())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.en": b"1\n2\n3\n4\n", "a.de": b"1\n2\n3\n"}, r"a.en has 4 lines but .*a.de has 3"),
        ({"a.tsv": b"a\tb\nSize\tGr\xf6\xdfe\n"}, r"a.tsv, line 2: .*encoding='cp1252'"),
        ({"a.tsv": b"one;eins\n"}, "no tab"),
        ({"a.tsv": b"a\t" + b"b" * 1_100_000}, "line 1: longer than the limit"),
        ({"a.tsv.gz": gzip.compress(b"a\tb\n" * 100)[:-12]}, "Check that it is whole"),
        ({"a.jsonl": b'{"source": "a", "target": "b"}\n{"source": \n'}, "line 2: not JSON"),
        ({"a.jsonl": b'{"question": "a", "answer": "b"}\n'}, "question, answer"),
        ({"a.jsonl": b"[" * 100_000}, "line 1"),
        ({"a.docx": b"x"}, "names no corpus format"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, contents, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, contents)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No\tNe\nYes\tAno", [("No", "Ne"), ("Yes", "Ano")]),
        ("en\tde\tHello\tHallo\nen\tde\tGo\tGeh", [("Hello", "Hallo"), ("Go", "Geh")]),
        ("English\tCebuano\nYes\tOo", [("Yes", "Oo")]),
        ("eng_Latn\tceb_Latn\nYes\tOo", [("Yes", "Oo")]),
    ],
)
def test_a_header_is_told_from_a_pair(tmp_path, text, expected):
    (tmp_path / "a.tsv").write_text(text)
    assert [(pair.source, pair.target) for pair in read_pairs(CorpusSpec.parse(str(tmp_path / "a.tsv")))] == expected


def test_utf8_is_not_misread_as_another_encoding(tmp_path):
    with pytest.raises(UserError, match=r"a\.en is UTF-8"):
        read(tmp_path, {"a.en": "Café\n".encode(), "a.de": "Café\n".encode("cp1252")}, encoding="cp1252")


def test_reversed_files_are_pointed_out(tmp_path, caplog):
    read(tmp_path, {"a.de": b"eins\n", "a.en": b"one\n"})
    assert "looks reversed" in caplog.text
