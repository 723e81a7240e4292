"""The whole job, and the choice of its recipe."""

import hashlib
import math
import re
import signal
import subprocess
import unicodedata

import pytest
import sacrebleu

import nmt_jax
from nmt_jax.config.layers import Layers
from nmt_jax.errors import UserError
from nmt_jax.scripture import training_plan
from tests import helpers
from tests.helpers import shared
from tests.scripture.projects import empty_lines, job, project, records_in, structure

PAIRS = list(dict.fromkeys(helpers.pairs(4000, seed=0)))
GB = 2**30
NEW_TESTAMENT = training_plan.Workload(7000, 1_000_000, 130_000)


def chapters(texts):
    """Returns USFM that has `texts` as verses, 50 to a chapter."""
    usfm = ""
    for index, text in enumerate(texts):
        chapter, verse = divmod(index, 50)
        if verse == 0:
            usfm += f"\\c {chapter + 1}\n\\p\n"
        usfm += f"\\v {verse + 1} {text}\n"
    return usfm


@pytest.fixture
def sides(tmp_path):
    """The target is decomposed. Luke is poetry, whose second line begins with the object."""
    poetry = [re.sub(r" (?=the)", r"\n\\q2 ", source) + "\n\\q1" for source, _ in PAIRS[:20]]
    source = project(tmp_path / "s", MAT=chapters(source for source, _ in PAIRS[20:]), LUK=chapters(poetry))
    target = project(tmp_path / "t", MAT=unicodedata.normalize("NFD", chapters(target for _, target in PAIRS[20:])))
    return [source], [target]


def write_job(folder, sides, parent, config, languages=("en", "es"), **selection):
    options = {"parent_model_name": parent, "config": config}
    selection = selection or {"trainOnTextIds": ["MAT"], "pretranslateTextIds": ["LUK"]}
    return job(folder, *sides, options, languages, **selection), f"--workdir={folder / 'run'}"


def contents(sides):
    return {file: hashlib.sha256(file.read_bytes()).digest() for side in sides for file in side[0].iterdir()}


@pytest.mark.full
def test_a_job_that_is_stopped_resumes_and_drafts_the_book(cli, sides, tmp_path):
    run, before = tmp_path / "run", contents(sides)
    config = {**helpers.TINY, "train.steps": 400, "train.log_every": 10, "train.eval_every": 400}
    arguments = write_job(tmp_path, sides, None, config)
    child = subprocess.Popen([*helpers.COMMAND, "build", *arguments], stdout=subprocess.DEVNULL)
    helpers.wait_until(lambda: (run / "metrics.jsonl").exists() and (run / "metrics.jsonl").stat().st_size, [child])
    child.send_signal(signal.SIGTERM)
    assert child.wait() == 130
    assert not (run / "pretranslate.trg.json").exists()

    output = cli("build", *arguments)
    assert "Resuming at step" in output.err
    assert contents(sides) == before
    records, expected = records_in(run, "trg"), [unicodedata.normalize("NFD", target) for _, target in PAIRS[:20]]
    assert [record["refs"] for record in records] == [record["refs"] for record in records_in(run)]
    assert sum(record["translation"] == text for record, text in zip(records, expected, strict=True)) >= 18

    translator = nmt_jax.Translator(run)
    ((best,),) = translator.n_best([PAIRS[0][0]], 1)
    assert records[0]["confidence"] == pytest.approx(math.exp(best.score), rel=1e-3)
    sources, targets = (helpers.read_lines(run / "split" / f"dev.{side}.txt") for side in ("src", "trg"))
    assert not set(sources) & set(helpers.read_lines(run / "split" / "train.src.txt"))
    score = sacrebleu.corpus_chrf(translator.translate(sources, as_is=True), [targets], word_order=2).score
    assert f"On {len(sources)} held-out rows: chrF++ {score:.1f}, BLEU" in output.out

    usfm = (run / "drafts" / "43LUKP.SFM").read_text("utf-8")
    assert usfm.count("\\rem Machine draft of LUK 1 from s, by a model that nmt-jax trained from nothing") == 1
    assert structure(usfm) == structure((sides[0][0] / "43LUKP.SFM").read_text())
    assert "was trained from nothing" in cli("build", *write_job(tmp_path, sides, "a/b", config), status=2).err
    assert (
        re.sub(r"\\(id|rem) .*|\\[cv] \w+|\\\w+", "", usfm).split()
        == " ".join(record["translation"] for record in records).split()
    )


@pytest.mark.full
def test_a_parent_learns_a_new_language_and_its_characters(cli, sides, nllb, tmp_path):
    config = {"train.steps": 2, "data.held_out": 4, "model.dtype": "float32", "decode.beam": 1}
    output = cli("build", *write_job(tmp_path, sides, str(nllb), config, ("en", "lad-Latn")))
    assert output.err.index("needs about") < output.err.index("Fine-tuning hf:" + str(nllb) + ":")
    assert "On 4 held-out rows" in output.out
    records = records_in(tmp_path / "run", "trg")
    assert len(records) == 20
    assert all(
        unicodedata.is_normalized("NFD", record["translation"]) and 0 <= record["confidence"] <= 1 for record in records
    )


def test_with_no_pair_the_parent_drafts_as_it_is(cli, sides, trained, tmp_path):
    cli("build", *write_job(tmp_path, sides, str(trained), {}, pretranslateTextIds=["LUK"]))
    expected = nmt_jax.Translator(trained).translate([source for source, _ in PAIRS[:20]])
    translations = [record["translation"] for record in records_in(tmp_path / "run", "trg")]
    assert translations == [unicodedata.normalize("NFD", text) for text in expected]
    assert not (tmp_path / "run" / "checkpoints").exists()
    assert (
        "nothing to draft with"
        in cli("build", *write_job(tmp_path, sides, None, {}, pretranslateAll=True), status=2).err
    )


@pytest.mark.full
def test_t5_drafts_lamentations(cli, tmp_path):
    source, target = shared("paratext/eng-web-c"), tmp_path / "target"
    target.mkdir()
    for name in ("Settings.xml", "08RUTfra.SFM"):
        (target / name).write_bytes(shared(f"paratext/fra_fob/{name}").read_bytes())
    selection = {"trainOnTextIds": ["RUT"], "pretranslateTextIds": ["LAM"]}
    config = {"train.steps": 3, "decode.beam": 2}
    cli("build", *write_job(tmp_path, ([source], [target]), "google-t5/t5-small", config, ("en", "fr"), **selection))
    usfm = (tmp_path / "run" / "drafts" / "25LAMfra.SFM").read_text("utf-8")
    assert (structure(usfm), empty_lines(usfm)) == (structure((source / "25LAMeng.SFM").read_text("utf-8")), 0)
    assert "Jérusalem" in usfm


def fit(kind, memory, name="distilled-600M", **overrides):
    """Returns the job's settings over those of its plan."""
    parent = f"hf:facebook/nllb-200-{name}"
    job_layer, machine = {"init.model": parent, **overrides}, training_plan.Machine(kind, False, memory * GB)
    plan = training_plan.choose_plan(job_layer, training_plan.shape_of(parent), NEW_TESTAMENT, machine)
    return Layers(file=plan, flags=job_layer).merged()


def test_the_published_sizes_are_known_with_no_download():
    sizes = [
        training_plan.shape_of(f"hf:facebook/nllb-200-{name}").num_parameters
        for name in ("distilled-600M", "1.3B", "3.3B")
    ]
    assert sizes == pytest.approx([615e6, 1.37e9, 3.34e9], rel=0.01)


def test_a_gpu_gets_servals_settings_or_adapters():
    assert fit("gpu", 80).items() >= {**training_plan.SERVAL_RECIPE, "init.lora_rank": 0, "train.accumulate": 1}.items()
    assert fit("gpu", 24)["train.accumulate"] > 1
    assert fit("gpu", 24, "1.3B")["init.lora_rank"] == 16
    assert "train.steps" not in fit("gpu", 80, **{"train.minutes": 5})
    assert "data.batch_sentences" not in fit("gpu", 80, **{"data.batch_tokens": 2048})


@pytest.mark.parametrize(
    ("memory", "overrides", "message"),
    [
        (4, {}, "by LoRA needs about .* has 4.0 GB.*with prepare_only"),
        (32, {"train.steps": 90000}, "Give the time that you have as minutes"),
    ],
)
def test_a_job_that_a_laptop_cannot_do_is_refused(memory, overrides, message):
    assert fit("cpu", 16)
    with pytest.raises(UserError, match=message):
        fit("cpu", memory, **overrides)
