"""Translation memories, spreadsheets and test sets, as their tools write them."""

import csv
import gzip
import io
import json
import lzma
import tracemalloc

import openpyxl
import polib
import pyarrow
import pyarrow.parquet
import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, read_pairs
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError
from nmt_jax.io.paths import zstd
from nmt_jax.training.config_layers import user_layers
from tests import helpers

PAIRS = [('"Wait," he said; twice', "Warte, sagte er"), ("two\nlines", "zwei\nZeilen"), ("007", "=1+1"), ("NA", "null")]


@pytest.fixture
def read(tmp_path):
    def run(name, content=None, source="", target="", **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        run.tally = DropCounts()
        corpus = read_pairs(CorpusSpec.parse(str(tmp_path / name), ReadOptions(source, target, **options)))
        return [(example.source, example.target) for example in run.tally.usable(corpus)]

    return run


def tmx(*units, srclang="en-US", lang="xml:lang", before=""):
    variants = (
        "".join(f'<tuv {lang}="{code}"><seg>{text}</seg></tuv>' for code, text in unit.items()) for unit in units
    )
    body = "".join(f"<tu><prop>p</prop>{unit}</tu>\n" for unit in variants)
    return f'{before}<tmx version="1.4"><header srclang="{srclang}"/><body>\n{body}</body></tmx>'


def test_a_memory_finds_its_languages(read):
    assert read("a.tmx", tmx({"DE-de": "a", "EN-US": "b"}, {"en-GB": "c", "de-AT": "d"}, lang="lang"), "en") == [
        ("b", "a"),
        ("c", "d"),
    ]
    assert read("a.xml", tmx({"de": "a", "en-US": "b"}).encode("utf-16")) == [("b", "a")]
    assert read("a.tmx", tmx({"en-GB": "colour", "en-US": "color"})) == [("color", "colour")]
    several = tmx({"en-US": "a", "pt-BR": "b", "pt-PT": "c", "fr": "d"}, {"en-US": "e", "pt-PT": "f"})
    assert read("a.tmx", several, target="pt_BR") == [("a", "b")]
    assert read.tally.dropped == {"no_language": 1}
    assert read("a.tmx", several, "fr", "en") == [("d", "a")]
    for languages, message in (((), "en-us, fr, pt-br, pt-pt. Name two"), (("en", "ja"), "no unit in both en and ja")):
        with pytest.raises(UserError, match=message):
            read("a.tmx", several, *languages)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (
            '<bpt i="1" x="1">&lt;b&gt;</bpt>a<ept i="1">&lt;/b&gt;</ept> b<ph x="2">&lt;br/&gt;</ph>',
            '<ph x="2">&lt;br/&gt;</ph>B <bpt i="7" x="1">&lt;b&gt;</bpt>A<ept i="7">&lt;/b&gt;</ept>',
            ("{0}a{1} b{2}", "{2}B {0}A{1}"),
        ),
        ("<ut>\\i</ut>a<ut>\\b</ut> {0}", "<ut>\\b</ut>{0} A<ut>\\i</ut>", ("{1}a{2} {0}", "{2}{0} A{1}")),
        (
            '<bpt i="1" type="b">{}</bpt>a<ept i="1">{}</ept><bpt i="2" type="i">{}</bpt>b<ept i="2">{}</ept>',
            '<bpt i="2" type="i">{}</bpt>B<ept i="2">{}</ept><bpt i="1" type="b">{}</bpt>A<ept i="1">{}</ept>',
            ("{0}a{1}{2}b{3}", "{2}B{3}{0}A{1}"),
        ),
        ("a <hi>b <!-- no -->c</hi> &amp; <![CDATA[<d>]]>", "<hi>B</hi>", ("a {0}b c{1} & <d>", "{0}B{1}")),
    ],
)
def test_inline_codes_have_the_same_numbers_on_both_sides(read, source, target, expected):
    assert read("a.tmx", tmx({"en": source, "de": target})) == [expected]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_the_control_characters_of_word_are_read_and_counted(read, encoding, caplog):
    byte_order_mark = "\ufeff" if encoding.endswith("be") else ""
    content = byte_order_mark + tmx({"en": "e&#x1E;m&#xB;" * 20_000, "de": "a&#xA;&#x1F;&#x1F600;"})
    assert read("a.tmx", content.encode(encoding)) == [("e\u2011m " * 20_000, "a\n\xad😀")]
    assert "40001 control character" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "overrides", "expected"),
    [
        ("a.tmx", tmx({"en-US": "a", "DE": "b", "fr": "c"}), {"data.target_lang": "de"}, ["en-US", "de"]),
        ("a.po", 'msgid ""\nmsgstr "Language: pt_BR\\n"\n\nmsgid "a"\nmsgstr "b"', {}, [None, "pt-BR"]),
        ("a.xlf", '<xliff srcLang="en" trgLang="de"><segment/></xliff>', {"data.source_lang": "de"}, ["de", "en"]),
    ],
)
def test_a_memory_states_the_languages_of_a_run(tmp_path, name, content, overrides, expected):
    (file := tmp_path / name).write_text(content)
    settings = user_layers(None, {"data.train": (str(file),), **overrides}).merged()
    assert [settings.get(f"data.{side}_lang") for side in ("source", "target")] == expected
    file.unlink()
    assert user_layers(None, {"data.train": (str(file),)}).merged()["data.memory"]


def test_no_entity_is_read_from_outside(read, tmp_path):
    secret = helpers.write_lines(tmp_path / "secret.txt", ['<!ENTITY x "hidden">']).as_uri()
    for doctype in (f'[<!ENTITY x SYSTEM "{secret}">]', f'SYSTEM "{secret}"', f'[<!ENTITY % p SYSTEM "{secret}"> %p;]'):
        with pytest.raises(UserError, match="No entity is read from outside"):
            read("a.tmx", tmx({"en": "a &x;", "de": "b"}, before=f"<!DOCTYPE tmx {doctype}>"))
    assert read(
        "a.tmx", tmx({"en": "&x;", "de": "b"}, before='<!DOCTYPE tmx SYSTEM "tmx14.dtd" [<!ENTITY x "a">]>')
    ) == [("a", "b")]


LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
REFUSED = {
    "laughs.tmx": (tmx({"en": "&e10;", "de": "b"}, before=f"<!DOCTYPE tmx [{LAUGHS}]>"), "not XML"),
    "deep.tmx": (tmx({"en": "<hi>" * 5000 + "</hi>" * 5000, "de": "b"}), "deeper than the limit"),
    "cut.tmx": (tmx({"en": "a", "de": "b"})[:-9], r"cut.tmx, line \d+: this is not XML"),
    "empty.xliff": ("", "not XML"),
    "other.xliff": ("<html/>", "no <trans-unit>"),
    "bomb.tsv.xz": (lambda: lzma.compress(b"a\t" + (b"b" * 99_999 + b"\na\t") * 300, preset=1), "800 times its size"),
    "cut.tsv.zst": (zstd.compress(b"a\tb\n" * 99)[:-3], "Check that it is whole"),
    "quote.csv": ('source,target\na,b\n"c,d\ne,f\n', "line 3: this row is not CSV"),
    "wrong.po": ('msgid "a"\nmsgstr "b"\n\nmsgid "c"\nmsgtxt "d"\n', "wrong.po, line 5"),
    "text.xlsx": ("a,b", "what its name says"),
    "text.parquet": ("a,b", "must be Parquet"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_cause(read, name):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=message):
        read(name, content() if callable(content) else content)


def test_a_memory_is_streamed(tmp_path):
    def peak(count):
        (file := tmp_path / "a.tmx").write_text(tmx(*({"en": f"a{n}", "de": "b"} for n in range(count))))
        tracemalloc.start()
        assert sum(1 for _ in read_pairs(CorpusSpec.parse(str(file)))) == count
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    assert peak(2000)[0] * 2 > peak(20_000)[0]


def test_both_versions_of_xliff(read):
    first = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="en" target-language="de">
    <body>
    <group><trans-unit><source>a <g id="1">b</g><x id="2"/></source><target><x id="2"/><g id="1">B</g> A</target>
    <alt-trans><source>no</source><target>no</target></alt-trans></trans-unit></group>
    <trans-unit><source>c</source></trans-unit><group translate="no"><trans-unit><source>d</source><target>d</target>
    </trans-unit></group><trans-unit><source>e</source><target state="needs-review-translation">E</target></trans-unit>
    </body></file></xliff>"""
    assert read("a.xlf", first) == [("a {0}b{1}{2}", "{2}{0}B{1} A")]
    assert read.tally.dropped == {"untranslated": 1, "not_translatable": 1, "fuzzy": 1}
    second = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en-US" trgLang="de"><file><unit><segment>
    <source><pc id="1">a</pc><ph id="2"/></source><target><mrk id="m">A</mrk><ph id="2"/></target></segment><ignorable>
    <source> </source></ignorable><segment state="initial"><source>b</source><target>B</target></segment>
    </unit></file></xliff>"""
    assert read("a.xliff", second, "de", "en") == [("A{2}", "{0}a{1}{2}"), ("B", "b")]


def test_xliff_is_paired_by_its_segments_and_unwrapped(read):
    def side(*texts):
        return " ".join(f'<g id="1"><mrk mtype="seg" mid="{mid}">{text}</mrk></g>' for mid, text in enumerate(texts))

    content = f"""<xliff><file><trans-unit><source/><seg-source>{side("a", "b", "c")}</seg-source>
    <target>{side("A", "", "C")}</target><seg-defs><seg id="2" conf="Draft"/></seg-defs></trans-unit>
    <trans-unit><source>d e</source><seg-source>{side("d", "e")}</seg-source><target>D
      E</target></trans-unit><trans-unit xml:space="preserve"><source>f</source><target>F\n G</target></trans-unit>
    <trans-unit><source><g id="1">h</g></source><target><g id="1"/></target></trans-unit></file></xliff>"""
    assert read("a.sdlxliff", content) == [("a", "A"), ("d e", "D E"), ("f", "F\n G")]
    assert read.tally.dropped == {"untranslated": 2, "fuzzy": 1}


def test_a_catalogue_has_a_pair_for_each_form(read):
    entries = [
        'msgid ""\nmsgstr "Language: cs\\n"\n"Content-Type: text/plain; charset=ISO-8859-2\\n"',
        'msgctxt "verb"\nmsgid "Open"\nmsgstr ""\n"Ote"\n"vřít"',
        'msgid "%d day"\nmsgid_plural "%d days"\nmsgstr[0] "%d den"\nmsgstr[1] "%d dny"\nmsgstr[2] ""',
        '#, fuzzy, c-format\n#| msgid "x"\nmsgid "a"\nmsgstr "b"',
        '#~ msgid "c"\n#~ msgstr "d"',
    ]
    pairs = read("a.po", "\n\n".join(entries).encode("iso8859-2"))
    assert pairs == [("Open", "Otevřít"), ("%d day", "%d den"), ("%d days", "%d dny")]
    assert read.tally.dropped == {"untranslated": 1, "fuzzy": 1, "obsolete": 1}
    assert read("a.po", None, "cs", "en")[0] == ("Otevřít", "Open")


LAYOUTS = {
    "plain": [("source", "target"), *PAIRS],
    "languages": [("Key", "Deutsch", "English", "Note"), *(("k", t, s, "") for s, t in PAIRS)],
    "titled": [("My strings",), ("Saved", "today"), (), ("ID", "EN-us", "de_DE"), *((7, *pair) for pair in PAIRS), ()],
    "no header": PAIRS,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("separator", ",;\t")
def test_csv(read, layout, separator):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(LAYOUTS[layout])
    assert read("a.csv", text.getvalue().encode("utf-16"), "en", "de") == PAIRS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_workbook(read, tmp_path, layout):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in LAYOUTS[layout]:
        sheet.append(row)
    for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
        cell.data_type = "s"
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx", None, "en", "de") == PAIRS


def test_sheets_keep_one_direction_and_hidden_ones_and_errors_are_no_text(read, tmp_path):
    book = openpyxl.Workbook()
    sheets = [("en", "de"), ("old", "alt")], [("en", "de"), ("a", "A"), ("#N/A", "#REF!")], [("de", "en"), ("B", "b")]
    for rows in sheets:
        list(map(book.create_sheet().append, rows))
    book.worksheets[1].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx") == [("a", "A"), ("b", "B")]


@pytest.mark.parametrize(
    "titles",
    ["Source (EN),Target (DE)", "Source string,Translated string", "term [en],term [de]", "text_en,text_de", "En,De"],
)
@pytest.mark.parametrize("languages", [(), ("en", "de")])
def test_the_titles_that_tools_write(read, titles, languages):
    assert read("a.csv", f"String ID,{titles},text_id\nk,a,b,7\n", *languages) == [("a", "b")]


def test_the_tab_separated_text_of_a_spreadsheet(read):
    assert read("a.txt", 'en\tde\n"a, b"\tc\n"d\ne"\tf\n') == [("a, b", "c"), ("d\ne", "f")]
    assert read("a.txt", 'en\tde\n"a, b"\tc, d\n') == [('"a, b"', "c, d")]
    csv.writer(text := io.StringIO(), delimiter="\t").writerows(LAYOUTS["plain"])
    assert read("a.txt", text.getvalue().encode("utf-16")) == PAIRS


def test_columns_can_be_named_or_numbered(cli, tmp_path):
    file = helpers.write_lines(tmp_path / "a.csv", ["Title", "key,Old Text,New Text", "k,a,b"])
    expected = '{"source": "b", "target": "a"}\n'
    assert cli("read", file, "--columns=new_text,old text").out == expected
    assert cli("read", helpers.write_lines(tmp_path / "a.tsv", ["k\ta\tb"]), "--columns=3,2").out == expected
    assert (
        cli("read", helpers.write_lines(tmp_path / "a.jsonl", ['{"q": "a", "r": "b"}']), "--columns=r,q").out
        == expected
    )
    assert "its first row is 'key, Old Text, New Text'" in cli("read", file, "--columns=x,y", status=2).err


def test_parquet(read, tmp_path):
    rows = [{"id": 1, "translation": {"de": target, "en": source}} for source, target in PAIRS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet", row_group_size=3)
    assert read("a.parquet", None, "en") == PAIRS


def test_wmt_xml_has_several_references(tmp_path):
    sides = ("src", "en", "a &amp; b"), ("ref", "de", "A"), ("ref", "de", "B"), ("hyp", "de", "no")
    inner = "".join(f'<{tag} lang="{code}"><p><seg id="1">{text}</seg></p></{tag}>' for tag, code, text in sides)
    (file := tmp_path / "a.xml").write_text(f"<dataset><collection><doc>{inner}</doc></collection></dataset>")
    assert [list(example.streams.values()) for example in read_pairs(CorpusSpec.parse(str(file)))] == [
        ["a & b", "A", "B"]
    ]


def test_wmt_sgml_is_its_plain_text():
    def pairs(*names):
        corpus = ",".join(str(helpers.shared(f"wmt/newstest2014{name}")) for name in names)
        return [(example.source.strip(), example.target.strip()) for example in read_pairs(CorpusSpec.parse(corpus))]

    assert pairs("-deen-src.en.sgm", "-deen-ref.de.sgm") == pairs(".en", ".de") == pairs("-deen-src.en.sgm", ".de")


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("tico19.en-fr.tmx.gz", 3071),
        ("focus-ios.de.xliff", 258),
        ("tatoeba.en-cmn.tsv.gz", 22075),
        ("wmt16.en-ro.val.jsonl", 16),
    ],
)
def test_the_shared_files_read_whole(cli, name, count):
    assert len(cli("read", helpers.shared(f"formats/{name}")).out.splitlines()) == count


@pytest.mark.parametrize("name", ["django.de.po", "django-admin.ru.po"])
def test_the_shared_catalogues_read_as_a_whole_one_does(cli, name):
    file = helpers.shared(f"formats/{name}")
    expected = [
        text for entry in polib.pofile(str(file)) for text in entry.msgstr_plural.values() or [entry.msgstr] if text
    ]
    assert [json.loads(line)["target"] for line in cli("read", file).out.splitlines()] == expected


def test_large_compressed_text_is_no_bomb(read):
    lines = "".join(f"sentence {n}\tSatz {n} {'x' * 999}\n" for n in range(20_000))
    assert len(read("a.tsv.gz", gzip.compress(lines.encode(), 1))) == 20_000
