"""The contract of corpus formats. Each entry of `formats.FORMATS` is tested on a file from `WRITERS`."""

import codecs
import contextlib
import csv
import gzip
import io
import itertools
import json
import random
import struct
import zipfile
from xml.sax.saxutils import escape

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, RecordLayout, formats, read_languages, read_pairs, read_records
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError
from nmt_jax.io.paths import zstd


def escape_po(text):
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\r", "\\r")


PAIRS = [
    ('"Wait, he said', "Warte"),
    ("a cat\rsleeps", "eine Katze\u2028schläft\x85\x0c"),
    ("type </s> or \\t here", " 5 m² und ½\u00a0Tasse… "),
    ("NA", "null"),
    ("我今天去学校", "Ich gehe 🙂"),
]
TEXT_LAYOUTS = {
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
            f'{key} "{escape_po(text)}"' for pair in PAIRS for key, text in zip(("msgid", "msgstr"), pair, strict=True)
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


SAMPLE = [
    ("Wait, he said", "Warte, sagte er"),
    ("a < b & c", "Größe: 5 m²"),
    ("007", "null"),
    ("我今天去学校", "Ich gehe 🙂"),
]


def write_delimited(pairs, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("source", "target"), *pairs])
    return text.getvalue().encode()


def write_excel(pairs):
    book = openpyxl.Workbook()
    for row in [("source", "target"), *pairs]:
        book.active.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def write_parquet(pairs):
    table = pyarrow.Table.from_pylist([{"source": source, "target": target} for source, target in pairs])
    pyarrow.parquet.write_table(table, stream := io.BytesIO())
    return stream.getvalue()


def write_mo(pairs):
    header = "", "Language: de\nContent-Type: text/plain; charset=UTF-8\n"
    strings = [text.encode() for side in zip(header, *pairs, strict=True) for text in side]
    offsets = itertools.accumulate((len(text) + 1 for text in strings), initial=28 + 8 * len(strings))
    tables = b"".join(struct.pack("<2I", len(text), offset) for text, offset in zip(strings, offsets, strict=False))
    count = len(strings) // 2
    return struct.pack("<7I", 0x950412DE, 0, count, 28, 28 + 8 * count, 0, 0) + tables + b"\0".join([*strings, b""])


def write_lines(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def write_xml(start, unit, end, pairs):
    return write_lines([start, *(unit.format(*map(escape, pair)) for pair in pairs), end])


# For each format, by name, a function from English-German pairs to the bytes of a file.
# Where the format has fields, they are named `source` and `target`.
WRITERS = {
    "TSV": lambda pairs: write_delimited(pairs, "\t"),
    "text": lambda pairs: write_delimited(pairs, "\t"),
    "CSV": lambda pairs: write_delimited(pairs, ","),
    "Excel": write_excel,
    "Parquet": write_parquet,
    "JSON": lambda pairs: write_lines(json.dumps({"source": source, "target": target}) for source, target in pairs),
    "MO": write_mo,
    "TBX": lambda pairs: write_xml(
        '<martif xml:lang="en"><text><body>',
        '<termEntry><langSet xml:lang="en"><tig><term>{}</term></tig></langSet>'
        '<langSet xml:lang="de"><tig><term>{}</term></tig></langSet></termEntry>',
        "</body></text></martif>",
        pairs,
    ),
    "TMX": lambda pairs: write_xml(
        '<tmx><header srclang="en"/><body>',
        '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>',
        "</body></tmx>",
        pairs,
    ),
    "XLIFF": lambda pairs: write_xml(
        '<xliff><file source-language="en" target-language="de">',
        "<trans-unit><source>{}</source><target>{}</target></trans-unit>",
        "</file></xliff>",
        pairs,
    ),
    "PO": lambda pairs: write_lines(
        ['msgid "" msgstr "Language: de"', *('msgid "{}" msgstr "{}"'.format(*map(escape_po, pair)) for pair in pairs)]
    ),
    "WMT XML": lambda pairs: write_xml(
        "<dataset>",
        '<doc><src lang="en"><seg id="1">{}</seg></src><ref lang="de"><seg id="1">{}</seg></ref></doc>',
        "</dataset>",
        pairs,
    ),
    "list of pairs": lambda pairs: write_lines(map(json.dumps, pairs)),
}
PACKINGS = {
    "plain": lambda name, content: (name, content),
    "capitals": lambda name, content: (name.upper(), content),
    "gzip": lambda name, content: (f"{name}.gz", gzip.compress(content)),
    "zip": lambda name, content: (f"{name}.zip", zipped(name, content)),
}


@pytest.fixture(params=formats.FORMATS, ids=lambda file_format: file_format.name)
def file_format(request):
    return request.param


@pytest.fixture
def sample(file_format):
    """The name and the content of a file that holds SAMPLE."""
    assert file_format.name in WRITERS, f"Add a function that writes {file_format.name} to WRITERS in {__file__}."
    suffix = file_format.suffixes[0] if file_format.suffixes else ".xml"
    return f"a{suffix}", WRITERS[file_format.name](SAMPLE)


def save(folder, name, content):
    (folder / name).write_bytes(content)
    return CorpusSpec.parse(str(folder / name), ReadOptions("en", "de"))


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_format_gives_its_pairs_however_the_file_is_packed(tmp_path, sample, packing):
    name, content = PACKINGS[packing](*sample)
    assert read(tmp_path, {name: content}) == SAMPLE


def test_a_format_gives_each_pair_its_own_place_on_every_pass(tmp_path, sample):
    corpus = read_pairs(save(tmp_path, *sample))
    examples = list(corpus)
    assert list(corpus) == examples
    assert all(example.file for example in examples)
    assert [example.line for example in examples] == sorted({example.line for example in examples})


def test_a_format_reads_a_damaged_file_or_refuses_it_with_a_message(tmp_path, sample):
    name, content = sample
    rng = random.Random(0)
    for _ in range(40):
        position = rng.randrange(len(content))
        overwritten = content[:position] + rng.randbytes(1) + content[position + 1 :]
        for damaged in (content[:position], overwritten):
            with contextlib.suppress(UserError):
                read(tmp_path, {name: damaged})


def test_a_format_does_all_else_that_it_declares(tmp_path, file_format, sample):
    spec = save(tmp_path, *sample)
    assert all(formats.for_suffix(suffix) is file_format for suffix in file_format.suffixes)
    assert spec.is_translation_memory == bool(file_format.read_languages)
    if file_format.read_languages:
        assert read_languages(CorpusSpec.parse(spec.location))[1] == "de"
    if file_format.read_records:
        layout = RecordLayout(("source", "target"), (2,), "two strings")
        assert [tuple(record.cells) for record in read_records(spec, layout)] == SAMPLE
    if file_format.xml_root:
        assert read(tmp_path, {"b.xml": sample[1]}) == SAMPLE


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", TEXT_LAYOUTS)
def test_pairs_come_through_unchanged(tmp_path, layout, saved):
    contents = dict(SAVED[saved](name, "\n".join(lines) + "\n") for name, lines in TEXT_LAYOUTS[layout].items())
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
