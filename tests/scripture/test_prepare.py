"""`build --prepare_only`."""

import json
import os
import shutil
import signal
import sys
import zipfile

import pytest

from nmt_jax.corpora.verses import paratext
from nmt_jax.io import writing
from nmt_jax.scripture import flores
from tests import helpers
from tests.helpers import shared
from tests.scripture.projects import ORIGINAL, SEPTUAGINT, job, pairs_in, project, records_in

SOURCE = (
    "\\h Mateo\n\\ip Intro\n\\c 1\n\\s1 Uno\n\\p\n\\v 1 a\n\\v 2-3 bc\n\\v 4 d\n\\v 5 e\n\\c 2\n\\s1 Dos\n\\p\n\\v 1 f"
)
TARGET = "\\h Matthew\n\\c 1\n\\s One\n\\p\n\\v 1 A\n\\v 2 B\n\\v 3-4 CD\n\\v 5\n\\v 6 X\n\\c 2\n\\p\n\\v 1 F"


@pytest.fixture
def pair(tmp_path):
    source = project(tmp_path / "source", MAT=SOURCE, MRK="\\c 1\n\\p\n\\v 1 g")
    return [source], [project(tmp_path / "target", MAT=TARGET)]


@pytest.fixture
def prepare(cli, tmp_path):
    def run(*arguments, status=0, **named):
        file = job(tmp_path, *arguments, **named) if arguments else tmp_path / "job.json"
        return cli("build", file, f"--workdir={tmp_path / 'run'}", "--prepare_only", status=status)

    return run


def test_rows_are_selected_merged_and_counted(prepare, pair, tmp_path):
    output = prepare(*pair, trainOnChapters={"MAT": [1]}, pretranslateAll=True)
    assert pairs_in(tmp_path / "run") == [("a", "A"), ("bc d", "B CD"), ("e", ""), ("", "X")]
    expected_rows = {"MAT 1:0/2:ip": "Intro", "MAT 1:5": "e", "MAT 2:0/1:s1": "Dos", "MAT 2:1": "f", "MRK 1:1": "g"}
    assert records_in(tmp_path / "run") == [
        {
            "corpusId": "c1",
            "textId": ref[:3],
            "translation": text,
            "refs": [ref],
            "sourceRefs": [ref],
            "targetRefs": [ref],
        }
        for ref, text in expected_rows.items()
    ]
    assert json.loads(output.out) == {
        "Event": "BuildPreprocess",
        "EngineId": "e1",
        "BuildId": "b1",
        "NumTrainRows": 2,
        "NumPretranslateRows": 5,
        "SourceLanguageResolved": "spa_Latn",
        "TargetLanguageResolved": "eng_Latn",
    }


@pytest.mark.parametrize(
    ("selection", "counts"),
    [
        ({}, (0, 0)),
        ({"trainOnAll": True}, (3, 0)),
        ({"trainOnTextIds": ["mat"], "pretranslateTextIds": ["MAT"]}, (3, 3)),
        ({"trainOnChapters": {"MAT": []}, "pretranslateChapters": {"MRK": []}}, (3, 1)),
        ({"TrainOnChapters": {"MAT": ["2-9"]}, "pretranslate_chapters": {"MAT": [1]}, "trainOnAll": None}, (1, 6)),
    ],
)
def test_each_way_to_select(prepare, pair, selection, counts):
    summary = json.loads(prepare(*pair, **selection).out)
    assert (summary["NumTrainRows"], summary["NumPretranslateRows"]) == counts


def test_references_are_the_targets(prepare, tmp_path):
    source = project(tmp_path / "s", ORIGINAL, MAL="\\c 3\n\\p\n\\v 18-19 a\n\\v 20 b")
    prepare([source], [project(tmp_path / "t")], pretranslateChapters={"MAL": [4]})
    assert [record["refs"] for record in records_in(tmp_path / "run")] == [["MAL 3:18", "MAL 4:1"], ["MAL 4:2"]]
    assert [record["sourceRefs"] for record in records_in(tmp_path / "run")] == [["MAL 3:18", "MAL 3:19"], ["MAL 3:20"]]


@pytest.mark.parametrize(
    ("target", "pairs", "drafted"),
    [
        ("\\v 7a A\n\\v 7b B", [("a", "A"), ("b", "B")], []),
        ("\\v 7a A\n\\v 7b", [("a", "A"), ("b", "")], [["MAT 1:7b"]]),
        ("\\v 7 AB", [("a b", "AB")], []),
    ],
)
def test_parts_of_a_verse_are_rows_where_both_sides_have_them(prepare, tmp_path, target, pairs, drafted):
    source = project(tmp_path / "s", MAT="\\c 1\n\\s\n\\r (Mark 1)\n\\p\n\\v 7a a\n\\v 7b b")
    prepare([source], [project(tmp_path / "t", MAT=f"\\c 1\n\\p\n{target}")], trainOnAll=True, pretranslateAll=True)
    assert pairs_in(tmp_path / "run") == pairs
    assert [record["refs"] for record in records_in(tmp_path / "run")] == drafted


def test_a_partly_translated_range_is_drafted_and_not_learnt(prepare, tmp_path):
    sides = [project(tmp_path / "s", MAT="\\c 1\n\\v 1-2 ab")], [project(tmp_path / "t", MAT="\\c 1\n\\v 1 A\n\\v 2")]
    assert "MAT 1:1-2 is one range in the source" in prepare(*sides, trainOnAll=True, pretranslateAll=True).err
    assert [record["refs"] for record in records_in(tmp_path / "run")] == [["MAT 1:1", "MAT 1:2"]]


def text_file(folder, name, text_id, lines):
    return {"location": helpers.write_lines(folder / name, lines).name, "format": "text", "textId": text_id}


def test_text_files_beside_scripture_are_paired_among_themselves(prepare, pair, tmp_path):
    sources = [text_file(tmp_path, "a", "stories", ["uno", "dos"]), *pair[0]]
    targets = [*pair[1], text_file(tmp_path, "b", "stories", ["one", ""])]
    prepare(sources, targets, trainOnAll=True, pretranslateTextIds=["MRK", "stories"])
    assert {("a", "A"), ("uno", "one")} < set(pairs_in(tmp_path / "run"))
    assert [record["refs"] for record in records_in(tmp_path / "run")] == [["MRK 1:1"], ["stories:2"]]


def test_a_text_file_opposite_scripture_is_paired_by_its_verses(prepare, pair, tmp_path):
    prepare(pair[0], [text_file(tmp_path, "t", "MAT", ["mat 1:2-3\tBC", "2:1\tF"])], trainOnAll=True)
    assert list(filter(all, pairs_in(tmp_path / "run"))) == [("bc", "BC"), ("f", "F")]
    output = prepare(pair[0], [text_file(tmp_path, "t", "notes", ["just a line"])], trainOnAll=True, status=2)
    assert "line 1: this text is paired with scripture" in output.err


def test_a_book_that_the_target_has_elsewhere_is_drafted_whole(prepare, tmp_path):
    source = project(tmp_path / "s", DAN="\\c 1\n\\p\n\\v 1 a\n\\v 2 b")
    prepare([source], [project(tmp_path / "t", SEPTUAGINT)], pretranslateTextIds=["DAN"])
    assert [record["refs"] for record in records_in(tmp_path / "run")] == [["DAG 1:1"], ["DAG 1:2"]]


def test_references_with_no_text_are_not_text(prepare, tmp_path):
    sides = {"s": ["1\ta\tss", "2\tb"], "t": ["1\t", "2\t"]}
    files = [
        [{"location": helpers.write_lines(tmp_path / name, lines).name, "format": "text", "textId": "x"}]
        for name, lines in sides.items()
    ]
    prepare(*files, trainOnAll=True)
    assert pairs_in(tmp_path / "run") == [("a", ""), ("b", "")]


def test_text_files_form_sources_and_pair_by_line_or_reference(prepare, tmp_path):
    def text(name, text_id, lines):
        return {"location": helpers.write_lines(tmp_path / name, lines).name, "format": "Text", "textId": text_id}

    sources = [text("a", "one", ["a1", "", "a3"] * 9), text("b", "two", ["x\tbx", "", "y\tb y", "z\t"])]
    sources.append(text("c", "one", ["c1", "c2", ""] * 9))
    targets = [text("t", "one", ["T1", "T2", ""] * 9), text("u", "two", ["y\tY", "w\tW"]), text("v", "one", ["no"])]
    output = prepare(sources, targets, trainOnAll=True, pretranslateTextIds=["two"])
    pairs = pairs_in(tmp_path / "run")
    assert set(pairs[:27:3]) == {("a1", "T1"), ("c1", "T1")}
    assert set(pairs[1:27:3] + pairs[2:27:3]) == {("c2", "T2"), ("a3", "")}
    assert pairs[27:] == [("bx", ""), ("b y", "Y"), ("", "W")]
    assert [(record["textId"], record["refs"]) for record in records_in(tmp_path / "run")] == [("two", ["two:x"])]
    assert "first target" in output.err
    prepare()
    assert pairs_in(tmp_path / "run") == pairs
    prepare(sources, targets, {"seed": 7}, trainOnAll=True)
    assert pairs_in(tmp_path / "run") != pairs


def test_only_the_projects_own_renderings_of_proper_names_are_terms(prepare, tmp_path):
    categories = {"abraham": "PN", "sarah": "PN", "love": "AT"}
    listed = "".join(f'<Term Id="{id}"><Category>{kind}</Category></Term>' for id, kind in categories.items())
    sides = []
    for name, terms in {"s": ("Abrahán*||Abram (old)", "Sara", "amor"), "t": ("Abraham", "", "love")}.items():
        settings = "<BiblicalTermsListSetting>Project:P:Own.xml</BiblicalTermsListSetting>"
        sides.append([project(tmp_path / name, settings=settings, terms=dict(zip(categories, terms, strict=True)))])
        (tmp_path / name / "Own.xml").write_text(f"<BiblicalTermsList>{listed}</BiblicalTermsList>")
    assert json.loads(prepare(*sides).out)["NumTrainRows"] == 2
    assert pairs_in(tmp_path / "run") == [("Abrahán", "Abraham"), ("Abram", "Abraham")]
    assert json.loads(prepare(*sides, {"use_key_terms": False}).out)["NumTrainRows"] == 0


def test_servals_own_projects(prepare):
    sources, target = [shared(f"serval/pt-source{number}") for number in (1, 2)], shared("serval/pt-target1")
    summary = json.loads(prepare(sources, [target], trainOnAll=True, pretranslateAll=True).out)
    assert (summary["NumTrainRows"], summary["NumPretranslateRows"]) == (6, 12)


@pytest.mark.parametrize(
    "case",
    "es=spa_Latn zh-TW=zho_Hant zh=zho_Hans cmn-Hant=zho_Hant ar=arb_Arab ms=zsm_Latn ko=kor_Hang ko-Kore=kor_Hang "  # noqa: SIM905
    "ks-Deva=kas_Deva srp_Cyrl=srp_Cyrl sr-Latn=srp_Latn sw=swh_Latn fa=pes_Arab no=nob_Latn EN-us=eng_Latn "
    "lad=lad_Hebr qaa-Ethi=qaa_Ethi qaa-x-own=qaa_Latn xyz=xyz_Latn tab-Cyrl=tab_Cyrl "
    "quz=quz_Latn qu=quy_Latn swc=swc_Latn grc=grc_Grek".split(),
)
def test_tags_resolve(case):
    tag, code = case.split("=")
    assert flores.resolve(tag) == code
    assert flores.resolve(code) == code


def test_with_no_pair_an_unknown_language_is_refused(prepare, pair, tmp_path):
    assert "lad_Latn is not in FLORES-200" in prepare(*pair, languages=("es", "lad-Latn"), status=2).err
    assert not (tmp_path / "run").exists()
    prepare(*pair, languages=("es", "lad-Latn"), trainOnAll=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trainOnChapter": {}}, "no key corpora[0].trainOnChapter. Did you mean trainOnChapters?"),
        ({"trainOnAll": "yes"}, "corpora[0].trainOnAll is 'yes', but it takes true or false"),
        ({"trainOnChapters": {"MAT": [0]}}, "takes a list of chapters"),
        ({"pretranslateTextIds": ["Joh"]}, "no book. Did you mean JHN (John)?"),
        ({"languages": ("Spanish", "en")}, "Did you mean es?"),
        ({"options": {"config": {"train.step": 5}}}, "Did you mean train.steps?"),
        ({"options": {"notes": "strip"}}, "keep or translate or drop"),
    ],
)
def test_a_mistake_in_the_job_is_named(prepare, pair, arguments, message):
    assert message in prepare(*pair, **arguments, status=2).err


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("41MATP.SFM", b"\\id MAT\n\\c 1\n\\v In the", "41MATP.SFM, line 3: \\v is followed by 'In'"),
        ("41MATP.SFM", b"\\id MAT\n\\c one", "41MATP.SFM, line 2: \\c is followed by 'one'"),
        ("41MATP.SFM", b"\\id MAT\n\\c 1\n\\v 1 caf\xe9", "41MATP.SFM, line 3: this is not utf-8 text"),
        ("41MATP.SFM", b"\\id MAT\n\\c 1\n\\v 1 " + b"\\+nd a " * 60, "more than 50 markers"),
        ("Settings.xml", b"<ScriptureText>", "Settings.xml"),
        ("custom.vrs", b"MAT one", "invalid chapter"),
    ],
)
def test_a_damaged_project_is_named(prepare, pair, file, content, message):
    (pair[0][0] / file).write_bytes(content)
    assert message in prepare(*pair, trainOnAll=True, status=2).err


@pytest.mark.parametrize("inner", ["", "Backup/"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_zip_gives_what_its_folder_does(prepare, pair, tmp_path, inner, encoding):
    expected = prepare(*pair, trainOnAll=True, pretranslateAll=True).out, records_in(tmp_path / "run")
    with zipfile.ZipFile(tmp_path / "source.zip", "w") as archive:
        for file in pair[0][0].iterdir():
            archive.writestr(inner + file.name.lower(), file.read_text().replace("\n", "\r\n").encode(encoding))
            archive.writestr(f"__MACOSX/{inner}._{file.name}", b"\0")
    output = prepare(["source.zip"], pair[1], trainOnAll=True, pretranslateAll=True)
    assert (output.out, records_in(tmp_path / "run")) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [*((name, "leaves its folder") for name in ("../a", "/tmp/a", "b\\..\\..\\a", "C:/a")), ("large", "the limit is")],
)
def test_an_unsafe_zip_is_refused(prepare, pair, tmp_path, monkeypatch, name, message):
    monkeypatch.setattr(paratext, "LARGEST_ZIP", 2**20)
    with zipfile.ZipFile(shutil.make_archive(tmp_path / "s", "zip", pair[0][0]), "a") as archive:
        archive.writestr(name, bytes(2**20))
    assert message in prepare(["s.zip"], pair[1], status=2).err


def test_a_workdir_inside_a_project_is_refused(cli, pair, tmp_path):
    output = cli("build", job(tmp_path, *pair), f"--workdir={pair[1][0] / 'run'}", status=2)
    assert "would change its input" in output.err


def test_a_cancelled_job_leaves_all_of_its_files_or_none(prepare, pair, tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    replacing, calls = writing.replacing, []

    def interrupted(file):
        calls.append(file)
        if len(calls) == 2:
            raise KeyboardInterrupt
        if len(calls) == 4:
            os.kill(os.getpid(), signal.SIGINT)
        return replacing(file)

    monkeypatch.setattr(writing, "replacing", interrupted)
    prepare(*pair, trainOnAll=True, status=130)
    assert not list((tmp_path / "run").iterdir())
    prepare(status=130)
    assert sorted(file.name for file in (tmp_path / "run").iterdir()) == [
        "build_files.json",
        "pretranslate.src.json",
        "train.src.txt",
        "train.trg.txt",
    ]


def test_preparing_imports_no_jax(pair, tmp_path):
    check = "import sys; from nmt_jax.main import main; sys.exit(main(sys.argv[1:]) or 'jax' in sys.modules)"
    file = job(tmp_path, *pair, trainOnAll=True)
    output = helpers.process("build", file, "--prepare_only", command=[sys.executable, "-c", check], cwd=tmp_path)
    assert len(output.out.splitlines()) == 1
    assert pairs_in(tmp_path / "runs" / "job")
