"""XLIFF as a file to fill. The "translations" here are in capitals."""

import io
import re
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.documents.xliff.document import XliffDocument
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from nmt_jax.text import placeholders
from tests.xliff_samples import memoq, memoq_zip, phrase, seg, trados, trados_unit, unit, version1, version2

REVIEW = ' state="needs-review-translation"'
MACHINE = 'conf="Draft" origin="mt"'
DRAFT = '<segment state="translated" subState="nmt-jax:needs-review">'


def parse(content, name="a.xlf"):
    return XliffDocument(name, content.encode() if isinstance(content, str) else content)


def fill_in_capitals(document):
    texts = [
        re.sub(r"(</?tag-.*?>)|.", lambda match: match[1] or match[0].upper(), text) for text, *_ in document.segments
    ]
    return document.fill([Translation(text, 0.0) for text in texts], "de").content


def fill(content):
    """Returns the filled text, and checks that nothing is left to fill."""
    filled = fill_in_capitals(parse(content))
    assert not parse(filled).segments
    return filled.decode()


def refill(content, earlier):
    document = parse(content)
    report = document.merge(parse(earlier, "out.xlf"))
    return fill_in_capitals(document).decode(), report


def drafted(source, target, attributes=""):
    return unit(source, None, attributes, f"<target{REVIEW}>{target}</target>")


def test_trados_gets_drafts_where_no_person_has_been():
    kept = [
        ("locked", "", 'locked="true"'),
        ("left empty", "", 'conf="Translated"'),
        ("deleted", '<mrk mtype="x-sdl-deleted">weg</mrk>', 'conf="Draft"'),
        ("asked", '<mrk mtype="x-sdl-comment" sdl:cid="c">asked</mrk>', ""),
        ("rejected", "falsch", 'conf="RejectedTranslation"'),
    ]
    source = '<mrk mtype="x-sdl-comment" sdl:cid="d"><g id="1">a</g></mrk><mrk mtype="x-sdl-deleted">b</mrk>'
    structure = unit('<x id="9"/>')
    before = trados(structure, trados_unit((source, "", ""), ("c", "c", 'conf="Draft" origin="source"'), *kept))
    after = trados(
        structure, trados_unit((source, '<g id="1">A</g>', MACHINE), ("c", "C", MACHINE), *kept, state=REVIEW)
    )
    assert fill(before) == after


def test_a_new_target_has_the_layout_of_the_segments_and_leaves_a_locked_one_empty():
    def write(target, status):
        sources = f'<g id="1">{seg("1_x0020_a", "a")}</g> {seg("1_x0020_b", "b")}'
        statuses = f'<sdl:seg-defs><sdl:seg id="1 a"{status}/><sdl:seg id="1 b" locked="true"/></sdl:seg-defs>'
        return trados(unit("a b", after=f"<seg-source>{sources}</seg-source>{target}{statuses}"))

    target = f'<target{REVIEW}><g id="1">{seg("1_x0020_a", "A")}</g> {seg("1_x0020_b", "")}</target>'
    assert fill(write("", "")) == write(target, f" {MACHINE}")


def test_a_missing_segment_of_the_target_comes_in_its_place():
    def write(target):
        sources = " ".join(seg(mid, mid) for mid in "abcd")
        return version1(unit("a b c d", after=f"<seg-source>{sources}</seg-source>{target}"))

    before = f"<target>{seg('b', 'B')} {seg('d', 'D')}</target>"
    assert fill(write(before)) == write(f"<target{REVIEW}>{' '.join(seg(mid, mid.upper()) for mid in 'abcd')}</target>")


def test_locked_content_of_trados_gets_a_unit_for_the_target():
    locked = unit("ACME", None, 'id="lockTU_1" translate="no"')
    root = etree.fromstring(fill(trados(locked, trados_unit(('a <x id="locked1" xid="lockTU_1"/>', "", "")))))
    source_id, target_id = (root.find(f".//{{*}}{side}//{{*}}x").get("xid") for side in ("seg-source", "target"))
    texts = {element.get("id"): element.findtext("{*}source") for element in root.iterfind(".//*[@translate='no']")}
    assert source_id != target_id
    assert texts == {source_id: "ACME", target_id: "ACME"}


def test_trados_with_a_large_original_and_control_characters():
    header = f"<internal-file>{'QUJD' * 7 * 2**20}</internal-file>"
    before = trados(trados_unit(("e&#x1E;m", "", "")), header=header)
    is_equal = fill(before) == trados(trados_unit(("e&#x1E;m", "E\u2011M", MACHINE), state=REVIEW), header=header)
    assert is_equal  # Not compared in the assertion, whose diff would take minutes.


def test_a_trados_file_with_no_segments_is_filled_with_a_warning(caplog):
    assert fill(trados(unit("a"))) == trados(drafted("a", "A"))
    assert "1 unit(s), the first on line 2, have no segments" in caplog.text


def test_memoq_gets_its_own_status_also_in_a_zip():
    codes = '<bpt id="1" rid="1">&lt;b&gt;</bpt>{}<ept id="2" rid="1">&lt;/b&gt;</ept>'
    locked = unit("b", "", 'mq:status="NotStarted" mq:locked="locked"')
    before = memoq(unit(codes.format("a"), "", 'mq:status="NotStarted"'), locked)
    after = memoq(unit(codes.format("a"), codes.format("A"), 'mq:status="MachineTranslated"'), locked)
    assert fill(before) == after
    archive = zipfile.ZipFile(io.BytesIO(fill_in_capitals(parse(memoq_zip(before), "a.mqxlz"))))
    members = {name: archive.read(name).decode() for name in archive.namelist()}
    assert members == {"document.mqxliff": after, "skeleton.xml": "<skeleton/>"}


def test_phrase_keeps_its_tags_and_locks():
    source, target = "{1&gt;a&lt;1}{2} {b&gt;b&lt;b} c{j}d", "{1&gt;A&lt;1}{2} {b&gt;B&lt;b} C{j}D"
    locked = unit("e", "", 'm:confirmed="0" m:locked="true"')
    before = phrase(unit(source, "", 'm:confirmed="0" m:trans-origin="null"'), locked)
    assert placeholders.remove(parse(before).segments[0].text).split() == ["a", "b", "c", "d"]
    assert fill(before) == phrase(unit(source, target, 'm:confirmed="0" m:trans-origin="mt"'), locked)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ('a <sm id="m" translate="no"/>Red <ph id="1"/>Dog<em startRef="m"/> b', None),
        ('a <mrk id="m" translate="no">Red &amp; Dog</mrk> b', None),
        ('<sm id="m" type="term"/>a<em startRef="m"/> <mrk id="n" type="comment" value="Red">b</mrk>', None),
        ('<sc id="1"/>a<cp hex="0007"/><sc id="2"/><ec startRef="1"/>b<ec startRef="2"/>', None),
        (
            '<mrk id="m" translate="no">Red <mrk id="n" translate="yes">cat</mrk> Dog</mrk>',
            '<mrk id="m" translate="no">Red <mrk id="n" translate="yes">CAT</mrk> Dog</mrk>',
        ),
    ],
)
def test_version_2_keeps_its_markers_and_protected_text(source, target):
    target = target or re.sub(r"\b[ab]\b", lambda match: match[0].upper(), source)
    before = version2(f"<unit><segment><source>{source}</source></segment></unit>")
    assert fill(before) == version2(f"<unit>{DRAFT}<source>{source}</source><target>{target}</target></segment></unit>")


def test_a_span_of_version_2_may_cover_several_segments():
    start, end = '<sm id="m" translate="no"/>', '<em startRef="m"/>'
    rows = [("segment", f"a {start}Red.", f"A {start}Red."), ("ignorable", " ", None), ("segment", "Dog", "Dog")]
    rows += [("ignorable", f"{end} ", f"{end} "), ("segment", "b", "B")]
    before = "".join(f"<{name}><source>{source}</source></{name}>" for name, source, _ in rows)
    filled = etree.fromstring(fill(version2(f"<unit>{before}</unit>")))
    targets = [element.find("{*}target") for element in filled.find(".//{*}unit")]
    written = [target is not None and etree.tostring(target).decode().split(">", 1)[1] for target in targets]
    assert written == [target is not None and f"{target}</target>" for *_, target in rows]


@pytest.mark.parametrize("where", ['<file id="f"', "<group", "<unit"])
def test_translate_no_is_inherited(where):
    content = version2("<group><unit><segment><source>a</source></segment></unit></group>")
    content = content.replace(where, f'{where} translate="no"')
    assert fill(content) == content


def test_a_target_keeps_the_white_space_of_its_source():
    source = '<trans-unit><source xml:space="preserve">a:\n  b</source>'
    assert fill(version1(f"{source}</trans-unit>")) == version1(
        f'{source}<target xml:space="preserve"{REVIEW}>A:\n  B</target></trans-unit>'
    )


@pytest.mark.parametrize(
    "content",
    [
        version1(unit('<bpt id="1">[</bpt>a<ept id="1">]</ept>')),
        version1(unit('<bx id="1" rid="r"/>a<ex id="2" rid="r"/>')),
        version1(unit('<x id="START_TAG_SPAN_1"/>a<x id="CLOSE_TAG_SPAN"/>')),
        version2('<unit><segment><source><sc id="1"/>a<ec startRef="1"/></source></segment></unit>'),
        phrase(unit("{b>a&lt;b}")),
    ],
)
def test_the_translator_may_not_swap_the_halves_of_a_pair(content):
    ((text, *_),) = parse(content).segments
    start, end = (span.text for span in placeholders.find(text))
    assert not placeholders.are_kept(text, f"{end}A{start}")


TAGS = ["<tag-0>", "</tag-0>", "<tag-1>", "</tag-1>", "<tag-2/>", "<tag-7/>"]


@given(st.lists(st.sampled_from([*TAGS, "x", "<&", "\x01"]), max_size=10) | st.permutations(TAGS[:5]))
@settings(deadline=None, derandomize=True)
def test_any_translation_gives_xml_with_each_code_once(pieces):
    document = parse(version1(unit('<g id="1">a<g id="2">b</g></g><x id="3"/>')))
    target = etree.fromstring(document.fill([Translation("".join(pieces), 0.0)], "de").content).find(".//{*}target")
    assert sorted(code.get("id") for code in target.iterdescendants()) == ["1", "2", "3"]
    assert "".join(target.itertext()) == "".join(piece for piece in pieces if piece in ("x", "<&"))


def test_a_segment_has_the_name_and_the_notes_of_its_unit():
    first = version1(unit("a", None, 'id="1" resname="menu.open"', "<note>A verb</note>"))
    second = version2('<unit id="u"><notes><note>A noun</note></notes><segment><source>a</source></segment></unit>')
    segments = [*parse(first).segments, *parse(second).segments]
    assert [(segment.context, segment.note) for segment in segments] == [("menu.open", "A verb"), ("u", "A noun")]


def test_a_file_for_two_scripts_is_refused():
    files = (f'<file source-language="en" target-language="{code}">{unit("a")}</file>' for code in ("zh-CN", "zh-TW"))
    with pytest.raises(UserError, match="is for both zh-CN and zh-TW"):
        parse(f"<xliff>{''.join(files)}</xliff>")


@pytest.mark.parametrize(
    "content",
    [
        trados(trados_unit(("a", "", ""))),
        memoq(unit("a", "", 'mq:status="NotStarted"')),
        phrase(unit("a", "", 'm:confirmed="0"')),
        version1(unit("a")),
        version2("<unit><segment><source>a</source></segment></unit>"),
    ],
)
def test_what_is_filled_is_not_trained_on(tmp_path, content):
    (tmp_path / "a.xlf").write_text(fill(content))
    assert [example.drop_reason for example in read_pairs(CorpusSpec.parse(str(tmp_path / "a.xlf")))] == ["fuzzy"]


def test_filling_again_keeps_corrections_and_notes():
    reviewed = unit("a", None, 'id="a" approved="yes"', '<target state="final">eins</target><note>Checked</note>')
    edited, noted = drafted("b", "zwei", 'id="b"'), unit("c", "", 'id="c"', "<note>Ask</note>")
    barred = unit("d", "", 'id="d" translate="no"')
    earlier = version1(reviewed, edited, noted, barred, unit("e", "", 'id="e"'))
    filled, report = refill(version1(*(unit(text, None, f'id="{text}"') for text in "nabcde")), earlier)
    noted = noted.replace("<target>", f"<target{REVIEW}>C")
    assert filled == version1(drafted("n", "N", 'id="n"'), reviewed, edited, noted, barred, drafted("e", "E", 'id="e"'))
    assert tuple(report) == (4, 0, [])


def test_a_translation_whose_source_has_changed_stays_as_a_comment():
    kept, gone = unit("a", "eins", 'id="a"'), unit("b", "zwei --- drei-", 'id="b"')
    content = version1(unit("a", "uno", 'id="a"'), unit("changed", None, 'id="b"'))
    filled, report = refill(content, version1(kept, gone, header="<note>Use du</note>"))
    assert tuple(report) == (1, 1, [2])
    assert kept in filled
    assert drafted("changed", "CHANGED", 'id="b"') in filled
    comments = [comment.text.partition(":")[2] for comment in etree.fromstring(filled).iter(etree.Comment)]
    assert ["".join(etree.fromstring(text).itertext()) for text in comments] == ["bzwei --- drei-", "Use du"]
    assert refill(content, filled)[0] == filled


def test_a_correction_follows_its_source_when_running_numbers_shift():
    filled, _ = refill(
        version1(unit("n", None, 'id="1"'), unit("a", None, 'id="2"')), version1(unit("a", "eins", 'id="1"'))
    )
    assert filled == version1(drafted("n", "N", 'id="1"'), unit("a", "eins", 'id="2"'))


def test_a_reviewers_editor_may_split_segments_and_save_in_its_own_way():
    content = version2("<unit id='u'><segment><source>a. b.</source></segment></unit>").replace(' trgLang="de"', "")
    earlier = (
        '<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><x:file id="f">'
        '<x:unit id="u"><x:segment><x:source>a. </x:source><x:target>ä. </x:target></x:segment>'
        "<x:segment><x:source>b.</x:source></x:segment></x:unit></x:file></x:xliff>"
    )
    root = etree.fromstring(refill(content, earlier.encode("utf-16"))[0])
    assert [target.text for target in root.iter("{urn:oasis:names:tc:xliff:document:2.0}target")] == ["ä. ", "B."]
    assert root.get("trgLang") == "de"


def test_a_file_that_trados_has_saved_keeps_its_header():
    header = '<cmt-defs><cmt-def id="c">Wrong term</cmt-def></cmt-defs>'
    reviewed = trados_unit(("a", '<mrk mtype="x-sdl-comment" sdl:cid="c">eins</mrk>', 'conf="RejectedTranslation"'))
    translated = trados_unit(("b", "zwei", 'conf="Translated"'), unit_id="v")
    gap = trados_unit(("c", "", ""), unit_id="w")
    earlier = trados(reviewed, trados_unit(("b", "", ""), unit_id="v"), gap, header=header)
    filled, report = refill(trados(trados_unit(("a", "", "")), translated, gap), earlier)
    assert filled == trados(
        reviewed, translated, trados_unit(("c", "C", MACHINE), unit_id="w", state=REVIEW), header=header
    )
    assert report.kept == 1


@pytest.mark.parametrize(
    ("content", "earlier"),
    [
        (version1(unit("a", None, 'id="a"')), version1(unit("other", "anders", 'id="b"'))),
        (memoq(unit("a"), unit("b c")), memoq(unit("a", "A"), unit("b", "B"), unit("c", "C"))),
    ],
)
def test_an_output_that_cannot_be_merged_is_refused(content, earlier):
    with pytest.raises(UserError, match=r"out.xlf, line \d: its units are not those of a.xlf"):
        refill(content, earlier)


def test_translate_fills_phrase_and_keeps_a_correction(cli, trained, tmp_path):
    sources = ["The {1&gt;cat&lt;1} sees the {b&gt;dog&lt;b}.", "The wolf hears the bird."]
    units = [unit(source, "", f'id="{number}" m:confirmed="0"') for number, source in enumerate(sources)]
    (tmp_path / "a.mxliff").write_text(phrase(*units).replace('"de"', '"es"'))
    output = tmp_path / "b.mxliff"
    flags = f"--model={trained}", f"--input={tmp_path / 'a.mxliff'}", f"--output={output}", "--beam=2"
    cli("translate", *flags)
    first, second = (target.text for target in etree.parse(output).iter("{*}target"))
    assert sorted(re.findall(r"\{\w>|<\w\}", first)) == ["<1}", "<b}", "{1>", "{b>"]
    output.write_text(corrected := output.read_text().replace(second, "El lobo escucha."))
    cli("translate", *flags)
    assert output.read_text() == corrected
