"""Small files that stand for huge tables. Each is read in proportion to its size, or is refused."""

import datetime
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from nmt_jax import tasks
from nmt_jax.corpora import CorpusSpec, read_pairs, read_records, sheets
from nmt_jax.errors import UserError

MEGABYTE = 2**20


def read(file):
    return [(pair.line, pair.source, pair.target) for pair in read_pairs(CorpusSpec.parse(str(file)))]


def refusal_and_peak(file, task=""):
    """The message, and the most bytes that Python held until then."""
    spec = CorpusSpec.parse(str(file))
    layout = tasks.get(task).record_layout if task else None
    tracemalloc.start()
    try:
        with pytest.raises(UserError) as refusal:
            for _ in read_records(spec, layout) if layout else read_pairs(spec):
                pass
        return str(refusal.value), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def repeated(value, rows):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * rows, pyarrow.int32()), pyarrow.array([value]))


def write_parquet(file, **columns):
    options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
    pyarrow.parquet.write_table(pyarrow.table(columns), file, dictionary_pagesize_limit=2**30, **options)
    return file


@pytest.mark.parametrize("length", [20 * MEGABYTE, 10 * MEGABYTE, 900_000])
@pytest.mark.parametrize("layout", ["flat", "nested", "list"])
def test_a_repeated_parquet_value_is_not_expanded(tmp_path, layout, length):
    huge, task = repeated("a" * length, 256), ""
    columns = {"source": huge, "target": repeated("b", 256)}
    if layout == "nested":
        columns = {"translation": pyarrow.StructArray.from_arrays(list(columns.values()), list(columns))}
    elif layout == "list":
        columns, task = {"words": pyarrow.ListArray.from_arrays([0, 256], huge), "tags": [["O"]]}, "tagging"
    file = write_parquet(tmp_path / "a.parquet", **columns)
    message, peak = refusal_and_peak(file, task)
    assert file.stat().st_size < 3000
    assert "limit" in message
    assert peak < 80 * MEGABYTE


def test_a_parquet_column_that_is_no_side_is_not_read(tmp_path):
    file = write_parquet(
        tmp_path / "a.parquet", note=repeated("a" * 20 * MEGABYTE, 256), source=["a"] * 256, target=["b"] * 256
    )
    assert read(file) == [(row, "a", "b") for row in range(1, 257)]


def test_endless_empty_parquet_rows_are_refused(tmp_path):
    nothing = pyarrow.nulls(5_000_000, pyarrow.string())
    assert "800 times its size" in refusal_and_peak(write_parquet(tmp_path / "a.parquet", en=nothing, de=nothing))[0]


def write_workbook(file, rows, shared=("one", "eins")):
    """`rows` is the XML of a sheet's rows, and `shared` the strings to which its cells refer."""
    book = openpyxl.Workbook()
    book.active["A1"] = "replaced"
    book.save(template := file.with_name("template.xlsx"))
    namespace = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet {namespace}><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst {namespace}>{''.join(f'<si><t>{text}</t></si>' for text in shared)}</sst>",
    }
    with zipfile.ZipFile(template) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
        listed = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
        parts["[Content_Types].xml"] = old.read("[Content_Types].xml").decode().replace("</Types>", listed)
        for name, content in ({name: old.read(name) for name in old.namelist()} | parts).items():
            new.writestr(name, content)
    return file


def row(number, more=""):
    cells = f'<c r="A{number}" t="s"><v>0</v></c><c r="B{number}" t="s"><v>1</v></c>'
    return f'<row r="{number}">{cells}{more}</row>'


def test_the_private_parser_of_openpyxl_still_gives_every_kind_of_cell(tmp_path):
    """If this fails, openpyxl has changed a private name that `sheets.py` uses."""
    book = openpyxl.Workbook()
    book.active.append(["text", 7, True, datetime.date(2024, 1, 31), datetime.timedelta(hours=30), "#N/A", 0.5])
    book.save(tmp_path / "a.xlsx")
    with sheets.open_sheets(str(tmp_path / "a.xlsx")) as (sheet,):
        assert list(sheet.rows()) == [(1, ["text", "7", "TRUE", "2024-01-31", "1 day, 6:00:00", "", "0.5"])]


def test_absent_rows_and_cells_of_a_sheet_are_not_walked(tmp_path):
    numbers = [1, 2, 2_000_000_000]
    file = write_workbook(tmp_path / "a.xlsx", "".join(row(number, f'<c r="XFD{number}"/>') for number in numbers))
    with sheets.open_sheets(str(file)) as (sheet,):
        assert sum(1 + len(cells) for _, cells in sheet.rows()) < 30
    assert [pair for pair in read(file) if pair[1]] == [(number, "one", "eins") for number in numbers]


@pytest.mark.parametrize(("length", "cause"), [(900_000, "800 times its size"), (2_000_000, "characters in a cell")])
def test_a_shared_string_in_every_row_is_refused(tmp_path, length, cause):
    file = write_workbook(tmp_path / "a.xlsx", "".join(map(row, range(1, 1000))), ["a" * length, "b"])
    assert cause in refusal_and_peak(file)[0]


def test_a_cell_that_refers_to_no_string_is_refused(tmp_path):
    assert "no workbook that can be read" in refusal_and_peak(write_workbook(tmp_path / "a.xlsx", row(1), []))[0]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", lambda: "[" + '{"a":' * 100_000, "nested too deeply"),
        ("a.json", lambda: '[{"source": "' + "a" * 40 * MEGABYTE, "larger than the limit of 16 MB"),
        ("a.jsonl", lambda: json.dumps({f"key{number}": "" for number in range(20_000)}), "16,384 fields"),
        ("a.tsv", lambda: "a\t" * 400_000, "16,384 cells"),
        ("a.csv", lambda: "en,de\n" + "a," * 400_000, "16,384 cells"),
    ],
)
def test_deep_and_wide_records_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content())
    assert cause in refusal_and_peak(tmp_path / name)[0]


def test_an_array_on_one_line_is_streamed(tmp_path):
    def peak(count):
        (file := tmp_path / "a.json").write_text(json.dumps([{"source": "a" * 500, "target": "b"}] * count))
        tracemalloc.start()
        assert sum(1 for _ in read_pairs(CorpusSpec.parse(str(file)))) == count
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(500)[0] * 2 > peak(5000)[0]
