"""XLIFF and TMX as a corpus, as Trados Studio, memoQ, Phrase and other tools write them."""

import logging
import os
import threading

import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, read_languages, read_pairs, wmt, xml
from nmt_jax.errors import UserError
from tests.xliff_samples import memoq, memoq_zip, phrase, seg, trados, trados_unit, unit, version1, version2


@pytest.fixture
def read(tmp_path):
    """Gives each record as its pair, or as the reason why it is none."""

    def run(content, name="a.xlf", source="", target=""):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        corpus = read_pairs(CorpusSpec.parse(str(tmp_path / name), ReadOptions(source, target)))
        return [example.drop_reason or (example.source, example.target) for example in corpus]

    return run


def tmx(*units):
    """Each unit is its start tag's attributes and properties, and its text by language."""
    body = "".join(
        f"<tu{head}"
        + "".join(f'<tuv xml:lang="{code}"><seg>{text}</seg></tuv>' for code, text in texts.items())
        + "</tu>\n"
        for head, texts in units
    )
    return f'<tmx version="1.4"><header srclang="en"/><body>{body}</body></tmx>'


PAIR = ("Open", "Auf")


@pytest.mark.parametrize(
    ("status", "target", "expected"),
    [
        ('conf="Translated" origin="nmt"', "Auf", PAIR),
        ('conf="ApprovedTranslation"', "Auf", PAIR),
        ('conf="ApprovedSignOff" locked="true"', "Auf", PAIR),
        ('conf="Translated"', "Open", ("Open", "Open")),
        ('conf="Draft" origin="tm" percent="100"', "Auf", "fuzzy"),
        ('conf="RejectedTranslation"', "Auf", "fuzzy"),
        ('conf="RejectedSignOff"', "Auf", "fuzzy"),
        ('origin="mt"', "Auf", "fuzzy"),
        ('origin="source"', "Open", "untranslated"),
        ('conf="Draft" origin="source"', "Open", "untranslated"),
        ('conf="Translated" locked="true"', "Open", "not_translatable"),
        ('locked="true"', "", "not_translatable"),
    ],
)
def test_the_statuses_of_trados(read, status, target, expected):
    assert read(trados(trados_unit(("Open", target, status))), "a.sdlxliff") == [expected]


@pytest.mark.parametrize(
    ("status", "target", "expected"),
    [
        *((f'"{name}"', "Auf", PAIR) for name in ("ManuallyConfirmed", "Reviewer1Confirmed", "Proofread")),
        *(
            (f'"{name}"', "Auf", "fuzzy")
            for name in ("PartiallyEdited", "PreTranslated", "MachineTranslated", "AssembledFromFragments", "Rejected")
        ),
        ('"NotStarted"', "", "untranslated"),
        ('"NotStarted"', "Open", "untranslated"),
        ('"Proofread" translate="no" mq:locked="locked"', "Auf", PAIR),
        ('"NotStarted" mq:locked="locked"', "", "not_translatable"),
    ],
)
def test_the_statuses_of_memoq(read, status, target, expected):
    history = "<mq:minorversions><mq:historical-unit><source>Old</source><target>Alt</target></mq:historical-unit>"
    assert read(memoq(unit("Open", target, f"mq:status={status}", after=f"{history}</mq:minorversions>"))) == [expected]


@pytest.mark.parametrize(
    ("status", "target", "expected"),
    [
        ('m:confirmed="1" m:trans-origin="mt"', "Auf", PAIR),
        ('m:confirmed="3" m:locked="true"', "Auf", PAIR),
        ('m:confirmed="0" m:trans-origin="mt"', "Auf", "fuzzy"),
        ('m:confirmed="0" m:trans-origin="null"', "Auf", "fuzzy"),
        ('m:confirmed="0" m:trans-origin="null"', "Open", "untranslated"),
        ('m:confirmed="0" m:level-edited="true"', "Open", "fuzzy"),
        ('m:confirmed="0" m:locked="true"', "", "not_translatable"),
    ],
)
def test_the_statuses_of_phrase(read, status, target, expected):
    suggestion = '<alt-trans origin="machine-trans"><target>Offen</target></alt-trans>'
    assert read(phrase(unit("Open", target, status, after=suggestion)), "a.mxliff") == [expected]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ('state="translated" state-qualifier="leveraged-mt"', "fuzzy"),
        ('state="final" state-qualifier="leveraged-mt"', PAIR),
        ('state-qualifier="rejected-inaccurate"', "fuzzy"),
        ('state-qualifier="fuzzy-match"', "fuzzy"),
        ('state="translated" state-qualifier="fuzzy-match"', PAIR),
        ('state="needs-l10n"', "fuzzy"),
        ('state="new"', PAIR),
        ('equiv-trans="no"', "not_equivalent"),
    ],
)
def test_the_states_of_version_1(read, attributes, expected):
    assert read(version1(unit("Open", after=f"<target {attributes}>Auf</target>"))) == [expected]


@pytest.mark.parametrize(("state", "expected"), [("translated", "fuzzy"), ("reviewed", PAIR), ("final", PAIR)])
def test_our_draft_of_version_2_is_a_pair_once_it_is_reviewed(read, state, expected):
    segment = f'<segment state="{state}" subState="nmt-jax:needs-review"><source>Open</source><target>Auf</target>'
    assert read(version2(f"<unit>{segment}</segment></unit>")) == [expected]


def test_tracked_changes_are_accepted_and_comments_left_out(read):
    target = (
        '<mrk mtype="x-sdl-deleted"><g id="1">Alte</g> </mrk><mrk mtype="x-sdl-comment" sdl:cid="c">Die</mrk> '
        '<mrk mtype="x-sdl-added"><g id="1">neue</g> </mrk><mrk mtype="x-sdl-feedback-deleted">Tor</mrk>'
        '<mrk mtype="x-sdl-feedback-added">Tür</mrk><mrk mtype="x-sdl-location" mid="7"/>'
    )
    source = 'The <g id="1">new</g> <mrk mtype="x-sdl-deleted">gate</mrk>door'
    expected = [("The {0}new{1} door", "Die {0}neue{1} Tür")]
    assert read(trados(trados_unit((source, target, 'conf="Translated"')))) == expected
    target = '<mrk mtype="x-mq-tc" mq:tctype="del">Zu</mrk><mrk mtype="x-mq-tc" mq:tctype="ins">Auf</mrk>'
    assert read(memoq(unit("Open", target, 'mq:status="Proofread"'))) == [PAIR]


def test_a_split_segment_of_trados_has_its_own_status(read):
    sources, targets = (f"{seg('1_x0020_a', first)} {seg('1_x0020_b', second)}" for first, second in ("ab", "AB"))
    statuses = '<sdl:seg id="1 a" conf="Translated"/><sdl:seg id="1 b" conf="Draft"/>'
    after = f"<seg-source>{sources}</seg-source><target>{targets}</target><sdl:seg-defs>{statuses}</sdl:seg-defs>"
    assert read(trados(unit("a b", after=after))) == [("a", "A"), "fuzzy"]


@pytest.mark.parametrize(
    ("write", "source", "target", "expected"),
    [
        (
            phrase,
            "{1>a&lt;1} {bi>b&lt;bi}{2} m{^>2&lt;^} {name}",
            "{2}{bi>B&lt;bi} {1>A&lt;1} M{^>2&lt;^} {name}",
            ("{0}a{1} {2}b{3}{4} m{5}2{6} {name}", "{4}{2}B{3} {0}A{1} M{5}2{6} {name}"),
        ),
        (phrase, "Dr.{j}Who is {j}in", "Dr.{j}Who ist{j}da", ("Dr. Who is in", "Dr. Who ist da")),
        (version1, "{1>a&lt;1} {j}", "{j} {1>A&lt;1}", ("{1>a<1} {j}", "{j} {1>A<1}")),
        (  # memoQ numbers the codes of each side from the left, and its `rid` may not pair them.
            memoq,
            '<bpt id="1" rid="1">&lt;b></bpt>a<ept id="2" rid="1">&lt;/b></ept><ph id="3">&lt;br/></ph>',
            '<ph id="1">&lt;br/></ph><bpt id="2" rid="5">&lt;b></bpt>A<ept id="3" rid="8">&lt;/b></ept>',
            ("{0}a{1}{2}", "{2}{0}A{1}"),
        ),
        (
            memoq,
            '<bpt id="1" ctype="bold">{}</bpt>a<ept id="1">{}</ept><bpt id="2" ctype="italic">{}</bpt>b<ept id="2"/>',
            '<bpt id="1" ctype="italic">{}</bpt>B<ept id="1">{}</ept><bpt id="2" ctype="bold">{}</bpt>A<ept id="2"/>',
            ("{0}a{1}{2}b{3}", "{2}B{3}{0}A{1}"),
        ),
        (trados, 'a <x id="locked1" xid="lockTU_a"/>', '<x id="locked2" xid="lockTU_b"/> A', ("a {0}", "{0} A")),
        (
            trados,
            '<g id="1">a b</g>',
            '<g id="1" sdl:end="false">A</g> <g id="1" sdl:start="false">B</g>',
            ("{0}a b{1}", "{0}A B{1}"),
        ),
        (version1, 'a <mrk mtype="protected">X</mrk>', '<mrk mtype="protected">X</mrk> A', ("a {0}", "{0} A")),
        (version1, 'a <mrk mtype="protected">X</mrk>', "X A", ("a X", "X A")),
    ],
)
def test_a_code_has_one_number_on_both_sides(read, write, source, target, expected):
    assert read(write(unit(source, target))) == [expected]


def test_the_annotations_and_codes_of_version_2(read):
    def segment(source, target):
        return f"<segment><source>{source}</source><target>{target}</target></segment>"

    start, end = '<sm id="m" translate="no"/>', '<em startRef="m"/>'
    content = version2(
        "<unit>" + segment(f"a {start}X", f"A {start}X") + segment(f"Y{end} b", f"Y{end} B") + "</unit>",
        "<unit>" + segment('<sm id="t" type="term"/>c<em startRef="t"/>', "C") + "</unit>",
        "<unit>"
        + segment('<sc id="1"/>d<ec startRef="1"/><cp hex="7"/>', '<cp hex="7"/><sc id="1"/>D<ec startRef="1"/>'),
        '</unit><group translate="no"><unit>' + segment("e", "E") + '</unit><unit translate="yes">' + segment("f", "F"),
        "</unit><unit>" + segment('X <mrk id="y" translate="yes">g</mrk>', 'X <mrk id="y" translate="yes">G</mrk>'),
        "</unit></group>",
    )
    assert read(content) == [
        ("a {0}", "A {0}"),
        ("{0} b", "{0} B"),
        ("c", "C"),
        ("{0}d{1}{2}", "{2}{0}D{1}"),
        "not_translatable",
        ("f", "F"),
        ("{0}g", "{0}G"),
    ]


def test_line_breaks_are_kept_where_the_file_means_them(read):
    kept, joined = ("a\n  b", "A\n  B"), ("a b", "A B")
    on_source = '<trans-unit><source xml:space="preserve">a\n  b</source><target>A\n  B</target></trans-unit>'
    assert read(version1(on_source, unit(*kept))) == [kept, joined]
    assert read(trados(trados_unit((*kept, 'conf="Translated"')))) == [kept]


def files(*targets):
    body = "".join(f'<file source-language="en" target-language="{code}">{unit("a", code)}</file>' for code in targets)
    return f"<xliff>{body}</xliff>"


def memory(*targets):
    """Sorted by language, with more units in the first than are looked at to choose the languages."""
    return tmx(*((">", {"en": "a", code: code}) for code in [targets[0]] * 600 + list(targets[1:])))


@pytest.mark.parametrize(("write", "name"), [(files, "a.xlf"), (memory, "a.tmx")])
@pytest.mark.parametrize(
    ("offered", "wanted", "expected"),
    [
        (("zh-CN", "zh-TW"), "zh-TW", {"zh-TW"}),
        (("zh-CN", "zh-TW", "zh-HK"), "zh-Hant", {"zh-TW", "zh-HK"}),
        (("zh-CN", "zh-TW"), "zh", {"zh-CN"}),
        (("zh-TW",), "zh", {"zh-TW"}),
        (("sr-Cyrl-RS", "sr-Latn-RS"), "sr-Latn", {"sr-Latn-RS"}),
        (("pt-PT", "pt-BR"), "pt-BR", {"pt-BR"}),
        (("de-DE", "de-AT"), "de", {"de-DE", "de-AT"}),
        (("de-DE",), "de-AT", {"de-DE"}),
    ],
)
def test_scripts_are_never_mixed(read, write, name, offered, wanted, expected):
    assert {pair[1] for pair in read(write(*offered), name, target=wanted) if pair != "no_language"} == expected


@pytest.mark.parametrize(("write", "name"), [(files, "a.xlf"), (memory, "a.tmx")])
def test_another_script_does_not_serve(read, write, name):
    with pytest.raises(UserError, match="zh-CN"):
        read(write("zh-CN"), name, "en", "zh-TW")


def test_a_run_takes_a_language_that_reads_all_of_a_file(read, tmp_path):
    with pytest.raises(UserError, match=r"en to zh-CN and en to zh-TW\. Choose"):
        read(files("zh-CN", "zh-TW"))
    for offered, expected in ((("de-DE", "de-AT"), "de"), (("zh-TW", "zh-HK"), "zh-Hant")):
        pairs = read(files(*offered))
        assert read_languages(CorpusSpec.parse(str(tmp_path / "a.xlf"))) == ("en", expected)
        assert read(files(*offered), target=expected) == pairs == [("a", code) for code in offered]


def test_the_drafts_and_machine_output_of_a_memory_are_no_pairs(read):
    heads = [
        '><prop type="x-ConfirmationLevel">Draft</prop>',
        '><prop type="x-ConfirmationLevel">RejectedTranslation</prop>',
        ' creationid="MT!">',
        ' creationid="MT!" changeid="ana">',
        '><prop type="x-ConfirmationLevel">Translated</prop>',
    ]
    content = tmx(*((head, {"en": "Open", "de": "Auf"}) for head in heads))
    assert read(content, "a.tmx") == ["fuzzy", "fuzzy", "fuzzy", PAIR, PAIR]


def test_control_characters_in_any_spelling_are_counted_once(read, caplog):
    with caplog.at_level(logging.WARNING):
        assert read(version1(unit("e&#30;m&#x000B;a&#10;", "A&#9;&#31;&#32;"))) == [("e\u2011m a\n", "A\t\xad ")]
    assert caplog.text.count("control character") == caplog.text.count("3 control character") == 1


@pytest.mark.parametrize(("declared", "actual"), [("utf-16", "utf-8"), ("UTF-8", "cp1252")])
def test_a_wrong_declaration_of_the_encoding_is_named(read, declared, actual):
    content = f'<?xml version="1.0" encoding="{declared}"?>{version1(unit("Door", "Tür"))}'
    assert read(content.encode(declared)) == [("Door", "Tür")]
    with pytest.raises(UserError, match="must name its true encoding"):
        read(content.encode(actual))


def test_the_zip_of_memoq(read):
    assert read(memoq_zip(memoq(unit(*PAIR, 'mq:status="Proofread"'))), "a.mqxlz") == [PAIR]
    with pytest.raises(UserError, match=r"a\.mqxlz is not a whole zip"):
        read(memoq_zip(memoq(unit(*PAIR)))[:-30], "a.mqxlz")


def test_an_embedded_original_is_read_past(read, monkeypatch):
    original = ("QUJD" * 19 + "\n") * (28 * 2**20 // 77)  # 20 MB in base64.
    content = trados(trados_unit((*PAIR, 'conf="Translated"')), header=f"<internal-file>{original}</internal-file>")
    assert read(content, "a.sdlxliff") == [PAIR]
    with pytest.raises(UserError, match="10 MB, which is the limit"):
        read(f'<!DOCTYPE xliff [<!ENTITY a "b">]>{content}')
    monkeypatch.setattr(xml, "_MAX_TEXT_BYTES", 2**20)
    with pytest.raises(UserError, match="embedded file that is larger than the limit of 1 MB"):
        read(content)


def test_limits_hold_where_a_long_text_is_allowed(read):
    entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    padding = "<!-- -->" * 20_000  # The declarations are not in the first bytes.
    with pytest.raises(UserError, match="not XML"):
        read(f"{padding}<!DOCTYPE xliff [{entities}]>{version1(padding, unit('&e10;', 'b'))}")
    with pytest.raises(UserError, match="deeper than the limit of 256"):
        read(version1(padding, unit("<g>" * 300 + "</g>" * 300, "b")))
    with pytest.raises(UserError, match="line 2: this <trans-unit> is larger than the limit of 16 MB"):
        read(version1(unit("a" * 17 * 2**20, "b")))


def test_a_header_and_past_units_are_freed(tmp_path):
    content = trados(*[f"<group>{unit(*PAIR)}</group>"] * 20_000, header='<tag id="1"/>' * 50_000)
    (tmp_path / "a.xlf").write_text(content)
    units = enumerate(xml.records(str(tmp_path / "a.xlf"), "trans-unit"))
    sizes = [element.xpath("count(//*)") for index, element in units if index % 500 == 0]
    assert len(sizes) == 40
    assert max(sizes) < 6000


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xlf", version1(*[unit(*PAIR)] * 2000).encode()),
        ("a.xml", version1(*[unit(*PAIR)] * 2000).encode()),
        ("a.tmx", tmx(*[(">", {"en": "Open", "de": "Auf"})] * 2000).encode()),
        ("a.mqxlz", memoq_zip(memoq(*[unit(*PAIR)] * 2000))),
    ],
    ids=["xliff", "xml", "tmx", "mqxlz"],
)
def test_a_named_pipe_is_opened_once(tmp_path, name, content):
    os.mkfifo(pipe := tmp_path / name)
    results = []

    def read_pipe():
        results.append(read_languages(CorpusSpec.parse(str(pipe))))
        results.append([(example.source, example.target) for example in read_pairs(CorpusSpec.parse(str(pipe)))])

    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    (reader := threading.Thread(target=read_pipe, daemon=True)).start()
    reader.join(120)
    assert results == [("en", "de"), [PAIR] * 2000]


def test_the_segments_of_sgml_may_share_or_span_lines(tmp_path):
    (tmp_path / "a.sgm").write_text("<doc docid='d'><seg id=1>a\nb</seg><seg id=\"2\"/>\n<seg>c & d</seg>")
    segments = list(wmt.segments(str(tmp_path / "a.sgm"), "utf-8"))
    assert segments == [(("d", "1"), 1, "a b"), (("d", "2"), 2, ""), (("d", "3"), 3, "c & d")]
