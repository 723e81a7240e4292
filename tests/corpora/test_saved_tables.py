"""Tables and records as people and programs save them: line ends, layouts, names, pipes and glossaries."""

import csv
import io
import json
import os
import shutil
import sys
import threading

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt_jax import tasks
from nmt_jax.cli.parser import as_flag
from nmt_jax.corpora import (
    CorpusSpec,
    ReadOptions,
    Record,
    read_languages,
    read_pairs,
    read_records,
    with_checked_labels,
)
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError, spelling_arguments
from nmt_jax.io import reading

PAIRS = [("A dog runs.", "Ein Hund rennt."), ("Go.", "Geh."), ("Two men sit.", "Zwei Männer sitzen."), ("Hi", "Hallo")]
RECORDS = [{"source": source, "target": target} for source, target in PAIRS]
LABELLED = [["A dog runs.", "1"], ["Go, now.", "0"]]
TABLES = (".tsv", ".csv", ".xlsx")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs named pipes, and file names of any bytes.")


def read(name, *languages, **options):
    corpus = read_pairs(CorpusSpec.parse(str(name), ReadOptions(*languages, **options)))
    return [(example.source, example.target) for example in DropCounts().usable(corpus)]


def read_cells(name, task="classification", fields=()):
    spec = CorpusSpec.parse(str(name), ReadOptions(fields=fields))
    return [list(record.cells) for record in read_records(spec, tasks.get(task).record_layout)]


@pytest.fixture
def flag_spelling():
    """Makes messages spell arguments as flags, as on the command line."""
    with spelling_arguments(as_flag):
        yield


def write(file, content):
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def write_table(file, rows):
    """With `rows[0]` as the names of the fields, in a format that has them."""
    if file.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(file)
    elif file.suffix in (".csv", ".tsv"):
        csv.writer(text := io.StringIO(), delimiter="," if file.suffix == ".csv" else "\t").writerows(rows)
        write(file, text.getvalue())
    else:
        records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
        if file.suffix == ".parquet":
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), file)
        else:
            write(file, json.dumps(records) if file.suffix == ".json" else "\n".join(map(json.dumps, records)))
    return file


@pytest.mark.parametrize("last", ["", "\r", "\n", "\r\n", "\r\n\n"])
@pytest.mark.parametrize("count", [2, 4, 80_000])
@pytest.mark.parametrize(("name", "separator"), [("a.tsv", "\t"), ("a.csv", ";")])
def test_rows_may_end_in_cr(tmp_path, name, separator, count, last):
    pairs = (PAIRS * count)[:count]
    file = write(tmp_path / name, "\r".join(map(separator.join, pairs)) + last)
    if count > 4:  # Longer than any line may be.
        assert sum(1 for line in reading.read_lines(str(file), separators=separator) if line) == count
    else:
        assert read(file) == pairs


def test_cr_rows_may_have_an_lf_in_a_cell(tmp_path):
    file = write(tmp_path / "a.csv", 'text,label\r"two\nlines",a\rone,b\r')
    assert read_cells(file) == [["two\nlines", "a"], ["one", "b"]]


@pytest.mark.parametrize("last", ["", "\r", "\n", "\r\n"])
def test_aligned_files_may_end_their_lines_in_cr(tmp_path, last):
    source = write(tmp_path / "a.en", "\r".join(source for source, _ in PAIRS) + last)
    target = write(tmp_path / "a.de", "\n".join(target for _, target in PAIRS))
    assert read(f"{source},{target}") == PAIRS


@pytest.mark.parametrize("lines", [["a cat\rsleeps"], ["a cat\rsleeps", "a dog"], ["a\rb\rc\rd", "e\rf"]])
def test_a_stray_cr_in_an_lf_file_ends_no_line(tmp_path, lines):
    assert list(reading.read_lines(str(write(tmp_path / "a.en", "\n".join(lines) + "\n")))) == lines
    table = write(tmp_path / "a.tsv", "".join(f"{line}\t{line}\n" for line in lines))
    assert read(table) == [(line, line) for line in lines]


def test_an_open_pipe_gets_its_first_line_without_a_second():
    class OpenPipe(io.BufferedIOBase):
        chunks = iter([b"a\rb\rc\n"])

        def read1(self, size):
            return next(self.chunks)

    assert next(reading.decode_lines(OpenPipe(), "pipe")) == "a\rb\rc"


def test_a_nul_byte_is_named_on_any_line(tmp_path, caplog):
    for content in (b"a\0\tb\n", "Größe\tsize\n".encode("utf-16-le")):
        with pytest.raises(UserError, match="line 1 has a NUL byte"):
            read(write(tmp_path / "a.tsv", content))
    assert read(tmp_path / "a.tsv", encoding="utf-16le") == [("Größe", "size")]
    assert read(write(tmp_path / "a.tsv", b"a\tb\nc\td\ne\0\tf\n"))[2] == ("e\0", "f")
    assert "line 3 has a NUL byte" in caplog.text


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_bad_byte_is_placed_after_the_lines_before_it(tmp_path, end):
    file = write(tmp_path / "a.txt", f"one{end}".encode() * 50_000 + b"caf\xe9")
    with pytest.raises(UserError, match="line 50001: this is not utf-8"):
        list(reading.read_lines(str(file)))


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
        json.dumps(RECORDS, indent=2).replace("}\n]", "},\n]").encode("utf-16"),
        json.dumps({"version": "1", "data": RECORDS}, indent=1),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        "\r".join(map(json.dumps, RECORDS)) + "\n",
    ],
)
def test_json_of_any_layout(tmp_path, content):
    assert read(write(tmp_path / "a.json", content)) == PAIRS


_TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)


@given(st.lists(st.tuples(_TEXTS, _TEXTS), max_size=5), st.integers(65_400, 65_536), st.booleans())
@settings(deadline=None, derandomize=True, max_examples=60)
def test_an_array_reads_as_json_loads_reads_it_wherever_a_chunk_ends(tmp_path_factory, pairs, padding, ascii_only):
    records = [{"source": source, "n": [1.5e10, True, None], "target": target} for source, target in pairs]
    content = "[" + " " * padding + json.dumps(records, ensure_ascii=ascii_only)[1:]
    file = write(tmp_path_factory.getbasetemp() / "chunks.json", content)
    assert [(pair.source, pair.target) for pair in read_pairs(CorpusSpec.parse(str(file)))] == pairs


def test_records_know_their_lines_and_a_missing_field_is_counted(tmp_path):
    file = write(tmp_path / "a.jsonl", '\n{"source": "a"}\n\n{"source": "b", "target": "c"}\n\n')
    faults = [(example.line, example.drop_reason) for example in read_pairs(CorpusSpec.parse(str(file)))]
    assert faults == [(1, "empty_side"), (2, "missing_field"), (3, "empty_side"), (4, ""), (5, "empty_side")]
    file = write(tmp_path / "a.json", json.dumps(RECORDS, indent=1))
    assert [example.line for example in read_pairs(CorpusSpec.parse(str(file)))] == [2, 6, 10, 14]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(RECORDS, indent=1)[:-2], "line 17: the file ends inside its array"),
        (json.dumps(RECORDS).replace("}, {", "} {"), "a comma is missing"),
        ('[["a", "b"]]', "line 1: not an object"),
        ("```json\n[]\n```", "line 1: not JSON .*```json"),
    ],
)
def test_bad_json_is_refused_with_its_place(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path / "a.json", content))


NO_SIDES = {
    "scores": [1.2945, -0.5, 1e-07, 0.25],
    "scores with gaps": ["NaN", "0,93", "", "87%"],
    "ids": [7, 19, 2, 400],
    "dates": ["2024-03-11T10:00:00Z", "31 Jan 2024", "1/31/2024 9:05 PM", "31.01.2024"],
    "keys": ["doc1-s1", "doc1-s2", "doc2-s1", "doc2-s2"],
    "hashes": ["3f2a9c1e-7b44-4d0e-9a51-0c6d2e8f1b7" + last for last in "abcd"],
    "addresses": [f"https://example.org/{page}" for page in "abcd"],
}


@pytest.mark.parametrize("kind", NO_SIDES)
@pytest.mark.parametrize("suffix", TABLES)
def test_a_column_of_numbers_is_no_side(tmp_path, suffix, kind):
    for position in range(3):
        rows = [[*pair[:position], cell, *pair[position:]] for cell, pair in zip(NO_SIDES[kind], PAIRS, strict=True)]
        assert read(write_table(tmp_path / f"a{suffix}", rows)) == PAIRS


@pytest.mark.parametrize("suffix", TABLES)
def test_titles_above_numbers_are_a_header(tmp_path, suffix):
    rows = [["score", "before", "after"], *([0.5 + number, *pair] for number, pair in enumerate(PAIRS))]
    file = write_table(tmp_path / f"a{suffix}", rows)
    assert read(file) == read(file, columns=("2", "3")) == read(file, columns=("before", "after")) == PAIRS


@pytest.mark.parametrize("suffix", [*TABLES, ".jsonl", ".parquet"])
def test_numbers_beside_one_text_are_a_side_only_if_stated(tmp_path, suffix):
    rows = [["id", "en"], *([number, source] for number, (source, _) in enumerate(PAIRS))]
    file = write_table(tmp_path / f"a{suffix}", rows)
    for languages in ((), ("en",)):
        with pytest.raises(UserError, match=r"(give|with) columns"):
            read(file, *languages)
    assert read(file, columns=("id", "en"))[1] == ("1", "Go.")


@pytest.mark.parametrize("suffix", TABLES)
def test_both_sides_may_be_numbers(tmp_path, suffix):
    sums = [("12+7", "19"), ("3+4", "7"), ("40+2", "42")]
    assert read(write_table(tmp_path / f"a{suffix}", sums)) == sums
    assert read(write_table(tmp_path / f"a{suffix}", [[number, *pair] for number, pair in enumerate(sums)])) == sums


@pytest.mark.parametrize("titles", [("source", "target"), ("English", "German"), ("en", "de")])
@pytest.mark.parametrize("suffix", TABLES)
def test_details_above_a_header_are_no_pairs(tmp_path, suffix, titles, caplog):
    rows = [("Exported by", "Ann Lee"), ("Project", "Help pages"), (), titles, *PAIRS]
    assert read(write_table(tmp_path / f"a{suffix}", rows)) == PAIRS
    assert "the 2 row(s) above the header on line 4 are not read" in caplog.text


def test_one_column_of_sentences_is_not_split_at_its_punctuation(tmp_path):
    for name in ("a.csv", "a.txt"):
        with pytest.raises(UserError, match="separates a source from a target"):
            read(write(tmp_path / name, "A dog runs.\nHe sits; she stands.\nGo.\n"))
    with pytest.raises(UserError, match="no tab"):
        read(write(tmp_path / "a.txt", "Well, yes.\nNo, sir.\nGo, now.\n"))


def test_a_sheet_of_notes_and_a_note_beside_a_row_cost_no_pair(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Author", "Ann Lee"])
    sheet = book.create_sheet()
    for pair in PAIRS:
        sheet.append(pair)
    sheet["E2"] = "check this"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == PAIRS


@pytest.mark.parametrize("suffix", [*TABLES, ".json", ".jsonl", ".parquet"])
def test_the_other_tasks_read_every_table_format(tmp_path, suffix):
    rows = [["id", "Label", "text"], *([7, int(label), text] for text, label in LABELLED)]
    file = write_table(tmp_path / f"a{suffix}", rows)
    assert read_cells(file) == LABELLED
    assert read_cells(file, "language_model") == [[text] for text, _ in LABELLED]
    with pytest.raises(UserError, match="id, Label, text"):
        read_cells(file, fields=("review", "stars"))


def test_a_tagger_reads_lists_in_parquet_and_words_in_a_sheet(tmp_path):
    sentences = [[["EU", "rejects"], ["B", "O"]], [["Peter"], ["B"]]]
    assert read_cells(write_table(tmp_path / "a.parquet", [["words", "tags"], *sentences]), "tagging") == sentences
    rows = [["words", "tags"], ["EU", "B"], ["rejects", "O"], [], [], ["Peter", "B"]]
    assert read_cells(write_table(tmp_path / "a.xlsx", rows), "tagging") == sentences


def test_a_label_that_is_spelt_two_ways_is_pointed_out(caplog):
    labels = ["café", "cafe\u0301", "good", "GOOD", "good.", "GOOD"]
    records = with_checked_labels(Record(["text", label], "a.csv", line) for line, label in enumerate(labels, 1))
    assert [record.cells[-1] for record in records] == ["café", "café", *labels[2:]]
    assert [message.partition(" is read")[0] for message in caplog.messages] == [
        "a.csv, line 4: the label 'GOOD'",
        "a.csv, line 5: the label 'good.'",
    ]


@pytest.mark.parametrize("suffix", TABLES)
@pytest.mark.usefixtures("flag_spelling")
def test_a_glossary_that_begins_with_two_codes_gets_advice_that_works(tmp_path, suffix):
    terms = [("it", "es"), ("dog", "Hund")]
    with pytest.raises(UserError, match="put a row with the titles `source` and `target` above it") as refusal:
        read(write_table(tmp_path / f"a{suffix}", terms), "en", "de", is_glossary=True)
    assert "--" not in str(refusal.value).removeprefix(str(tmp_path))
    file = write_table(tmp_path / f"a{suffix}", [("source", "target"), *terms])
    assert read(file, "en", "de", is_glossary=True) == terms
    assert read(write_table(file, terms[::-1]), "en", "de", is_glossary=True) == terms[::-1]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.tsv", b"size\tGr\xf6\xdfe\n"), ("a.jsonl", b'{"a": "b"}'), ("a.doc", b"x"), ("a.tsv", b"1\tone\n2\ttwo\n")],
)
@pytest.mark.usefixtures("flag_spelling")
def test_no_advice_on_a_glossary_names_a_flag_or_a_key(tmp_path, name, content):
    with pytest.raises(UserError) as refusal:
        read(write(tmp_path / name, content), "en", "de", is_glossary=True)
    assert not any(word in str(refusal.value).removeprefix(str(tmp_path)) for word in ("--", "data."))


def test_with_no_languages_to_judge_by_a_glossary_header_of_codes_is_pointed_out(tmp_path, caplog):
    assert read(write(tmp_path / "a.tsv", "it\tes\ndog\tHund\n"), is_glossary=True) == [("dog", "Hund")]
    assert "line 1 is taken for two languages' codes" in caplog.text


def test_a_glossary_as_a_spreadsheet_saves_it(tmp_path):
    terms = [("dog", "Hund"), ("A320", "A320"), ("cat", "Katze")]
    assert read(write(tmp_path / "a.csv", "dog,Hund,\nA320,A320,a plane\ncat,Katze,\n"), is_glossary=True) == terms
    quoted = "".join(f'"{source}"\t"{target}"\n' for source, target in terms)
    assert read(write(tmp_path / "a.tsv", quoted), is_glossary=True) == terms


def test_a_path_may_have_commas(tmp_path):
    (folder := tmp_path / "Lee, Ann").mkdir()
    (tmp_path / "Lee").mkdir()
    source, target = (write(folder / f"a,b.{code}", text) for code, text in (("en", "one"), ("de", "eins")))
    assert read(f"{source},{target}") == [("one", "eins")]
    spec = CorpusSpec.parse(f"{source},{target},source2={source}")
    assert (spec.files, spec.stream_files) == ((str(source), str(target)), {"source2": str(source)})
    write_table(folder / "a,b.tsv", PAIRS)
    archive = shutil.make_archive(str(tmp_path / "x,y"), "zip", folder)
    assert read(folder / "a,b.tsv") == PAIRS
    (folder / "a,b.tsv").rename(folder / "c.tsv")
    assert read(f"{shutil.make_archive(archive[:-4], 'zip', folder)}#c.tsv") == PAIRS
    with pytest.raises(UserError, match=r"no such file.*The commas of .* are taken to part 2 files"):
        read(tmp_path / "lost,file.tsv")


@needs_linux
@pytest.mark.parametrize("suffix", [*TABLES, ".json", ".parquet"])
def test_a_name_may_be_in_latin1(tmp_path, suffix):
    file = write_table(tmp_path / f"a{suffix}", [("source", "target"), *PAIRS])
    assert read(file.rename(tmp_path / (os.fsdecode(b"caf\xe9") + suffix))) == PAIRS


@pytest.fixture
def pipe(tmp_path):
    """Returns the name of a pipe that is written once: a named pipe, or with no name, one as `<(command)` gives."""
    descriptors = []

    def make(content, name=""):
        content = content.encode() if isinstance(content, str) else content
        if name:
            os.mkfifo(tmp_path / name)
            threading.Thread(target=(tmp_path / name).write_bytes, args=(content,), daemon=True).start()
            return str(tmp_path / name)
        reader, writer = os.pipe()
        descriptors.append(reader)

        def fill():
            with os.fdopen(writer, "wb") as stream:
                stream.write(content)

        threading.Thread(target=fill, daemon=True).start()
        return f"/dev/fd/{reader}"

    yield make
    for descriptor in descriptors:
        os.close(descriptor)


MANY = [(f"sentence {number}", f"Satz {number}") for number in range(2000)]  # More than a pipe or a preview holds.
_UNITS = "".join(
    f'<tu><tuv xml:lang="en"><seg>{source}</seg></tuv><tuv xml:lang="de"><seg>{target}</seg></tuv></tu>'
    for source, target in MANY
)
_XLIFF_UNITS = "".join(f"<trans-unit><source>{s}</source><target>{t}</target></trans-unit>" for s, t in MANY)
STREAMS = {
    "a.tsv": "\n".join(map("\t".join, MANY)),
    "a.csv": "\n".join(map(",".join, MANY)),
    "a.jsonl": "\n".join(json.dumps({"en": source, "de": target}) for source, target in MANY),
    "a.json": json.dumps([{"source": source, "target": target} for source, target in MANY], indent=1),
    "a.tmx": f'<tmx><header srclang="en"/><body>{_UNITS}</body></tmx>',
    "a.xml": f'<?xml version="1.0"?><xliff><file source-language="en">{_XLIFF_UNITS}</file></xliff>',
    "a.po": "# A comment\n" + "\n".join(f'msgid "{source}"\nmsgstr "{target}"\n' for source, target in MANY),
}


@needs_linux
@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize("name", STREAMS)
def test_a_pipe_is_opened_once(pipe, name, is_named):
    corpus = pipe(STREAMS[name], name if is_named else "")
    read_languages(CorpusSpec.parse(corpus))
    assert read(corpus) == MANY


@needs_linux
def test_pipes_serve_as_aligned_files_and_for_the_other_tasks(pipe):
    assert read(",".join(pipe("\n".join(side)) for side in zip(*MANY, strict=True))) == MANY
    assert read_cells(pipe('{"text": "a", "label": "b"}')) == read_cells(pipe("text,label\na,b")) == [["a", "b"]]
    for content, name in (("a\tX\n\n", "a.tsv"), ("a X\n", ""), ("words,tags\n['a'],['X']\n", "")):
        assert read_cells(pipe(content, name), "tagging") == [[["a"], ["X"]]]


@needs_linux
def test_a_pipe_that_cannot_serve_says_why(pipe, tmp_path):
    for name in ("a.xlsx", "a.parquet", "a.zip"):
        os.mkfifo(tmp_path / name)
        with pytest.raises(UserError, match="is a pipe, but this format cannot be read as a stream"):
            read(tmp_path / name)
    with pytest.raises(UserError, match="is a pipe that holds a zip or a workbook"):
        read(pipe(write_table(tmp_path / "b.xlsx", PAIRS).read_bytes()))
    name = pipe("a\tb\n")
    assert read(name) == [("a", "b")]
    with pytest.raises(UserError, match="has been read and cannot be read again"):
        read(name)


SENTENCES = [(f"The dog {word} runs.", f"Der Hund {word} rennt.") for word in "abcdefghij" * 3]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("text,translation,source", "{0},{1},{label}"),
        ("source,sentence,target", "https://example.org/{number},{0},{1}"),
        ("path,sentence,translation,client_id", "clip_{number}.mp3,{0},{1},abc"),
        ("english_text,german_text", "{0},{1}"),
        ("key,English text,German text", "{label},{0},{1}"),
        ("input,output", "{0},{1}"),
        ("0,1", "{0},{1}"),
        (",0,1", "{number},{0},{1}"),
        ("", "English,German,{0},{1}"),
        ("", "1 John 1:{number},{0},{1}"),
        ("", "menu.{label}.open,{0},{1}"),
        ("", "{label},{0},{1}"),
    ],
)
def test_columns_that_only_describe_a_pair_are_passed_over(tmp_path, header, row):
    rows = [row.format(*pair, number=index, label=("ted", "wiki")[index % 2]) for index, pair in enumerate(SENTENCES)]
    assert read(write(tmp_path / "a.csv", "\n".join(filter(None, [header, *rows])))) == SENTENCES


def test_a_source_field_may_be_the_text_or_where_it_is_from(tmp_path):
    records = [{"text": source, "translation": target, "source": "ted"} for source, target in SENTENCES]
    assert read(write(tmp_path / "a.json", json.dumps(records))) == SENTENCES
    records = [{"text": "A note.", "target": target, "source": source} for source, target in SENTENCES]
    assert read(write(tmp_path / "b.json", json.dumps(records))) == SENTENCES
