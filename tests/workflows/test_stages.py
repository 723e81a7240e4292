"""Back-translation and distillation, on the generated task."""

import json
import shutil
import time

import ctranslate2
import pytest
from etils import epath

import nmt_jax
from nmt_jax.data.store import Manifest
from nmt_jax.inference.request import Translation
from nmt_jax.records import Issue
from nmt_jax.workflows import monolingual, translating
from tests import helpers

MONO = list(dict.fromkeys(helpers.pairs(1500, seed=11)))


def stages_of(workdir):
    return json.loads((workdir / "stages/stages.json").read_bytes())["stages"]


def made_pairs(workdir):
    (file,) = workdir.glob("stages/translated-*.jsonl")
    return [(row["source"], row["target"]) for row in map(json.loads, helpers.read_lines(file))]


class Shouting:
    """A translator that is interrupted at the line `stop`."""

    def __init__(self, stop=0):
        self.stop, self.seen = stop, []

    def stream(self, requests, options):
        for request in requests:
            if request.id == self.stop:
                raise KeyboardInterrupt
            self.seen.append(request.id)
            issues = (Issue("gap", ""),) if request.id == 3 else ()
            yield request, [Translation(request.text.upper(), 0.0, issues=issues)]


@pytest.fixture
def job(tmp_path):
    text = epath.Path(tmp_path / "text.jsonl")
    copied = monolingual.copy(["", *(f"line\u2028{n}" for n in range(1, 1001))], text, [])
    assert copied == (1000, 1, 0)
    return translating.TranslationJob(text, copied.lines, text.parent / "pairs.jsonl", "target", frozenset({"gap"}))


def test_translating_goes_on_where_it_stopped(job):
    with pytest.raises(KeyboardInterrupt):
        job.run(Shouting(stop=700), None, None)
    assert not job.corpus.exists()
    assert job.run(resumed := Shouting(), None, None)[:3] == (999, 1, 0)
    assert resumed.seen == list(range(513, 1001))
    expected = [{"source": f"line\u2028{n}", "target": f"LINE\u2028{n}"} for n in range(1, 1001) if n != 3]
    assert list(map(json.loads, helpers.read_lines(job.corpus))) == expected
    job.clean_up()
    assert [file.name for file in job.corpus.parent.iterdir()] == ["pairs.jsonl"]


def test_lines_for_which_there_is_no_time_are_counted(job):
    assert "no time for the other 488 lines" in job.run(Shouting(), None, time.monotonic()).summary()


def test_a_paragraph_is_split_into_its_sentences(tmp_path):
    file = helpers.write_lines(tmp_path / "a.txt", ["One here. Two here.", "It is a long story. " * 30])
    assert list(monolingual.read_lines([str(file)], "utf-8", "en", "de")) == [
        "One here. Two here.",
        *["It is a long story."] * 30,
    ]


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("a.tsv", ["The cat.\tEl gato."] * 5, "takes plain text"),
        ("a.txt", ["This is clearly a sentence that was written in the English language."] * 5, "is in English"),
        ("a.txt", [" ", ""], "has no line"),
        ("", [], "no such file"),
    ],
)
def test_wrong_text_is_refused_before_any_training(cli, task, tmp_path, name, lines, message):
    file = helpers.write_lines(tmp_path / name, lines) if name else tmp_path / "absent.txt"
    assert (
        message in cli("train", *helpers.task_flags(task), f"--mono={file}", f"--workdir={tmp_path}/run", status=2).err
    )
    assert not (tmp_path / "run/stages/reverse").exists()


def test_no_job_harms_a_run_or_takes_a_model_of_the_wrong_direction(cli, task, trained, tmp_path):
    mono, before = helpers.write_lines(tmp_path / "mono", (target for _, target in MONO)), helpers.snapshot(trained)
    train = ["train", *helpers.task_flags(task), f"--mono={mono}"]
    assert "made in another way" in cli(*train, f"--workdir={trained}", status=2).err
    assert "translates into es" in cli(*train, f"--reverse_model={trained}", f"--workdir={tmp_path}/a", status=2).err
    distill = ["distill", f"--teacher={trained}", f"--workdir={trained}", "--overwrite"]
    assert "replace its teacher" in cli(*distill, f"--mono={mono}", status=2).err
    assert "nothing to translate" in cli(*distill, status=2).err
    assert helpers.snapshot(trained) == before


class Interrupt(nmt_jax.Callback):
    def on_step_end(self, trainer):
        trainer.control.interrupt |= trainer.step == 100


def test_back_translation_pairs_each_new_line_with_its_translation_and_resumes(task, tmp_path):
    real = list(zip(helpers.read_lines(task / "train.en"), helpers.read_lines(task / "train.es"), strict=True))[:500]
    mono, workdir = helpers.write_lines(tmp_path / "mono.es", (target for _, target in MONO)), tmp_path / "run"
    arguments = {"train": real, "dev": helpers.corpus(task, "dev"), "mono": mono, "workdir": workdir}
    config = {**helpers.TINY, "train.steps": 250, "train.eval_every": 250, "data.augment": False}
    config |= {"data.source_lang": "en", "data.target_lang": "es"}
    with pytest.raises(KeyboardInterrupt):
        nmt_jax.train(config, **arguments, callbacks=Interrupt())

    known = {target for _, target in real} | set(helpers.read_lines(task / "dev.es"))
    pairs, new = made_pairs(workdir), [pair for pair in MONO if pair[1] not in known]
    assert [target for _, target in pairs] == [target for _, target in new]
    assert len(set(pairs) & set(new)) > 0.8 * len(new)
    assert f"{len(MONO) - len(new)} that are targets" in stages_of(workdir)["Reading the text"]["summary"]

    other = helpers.write_lines(tmp_path / "other.es", ["El gato ve el gato y el perro."])
    with pytest.raises(nmt_jax.UserError, match="differs in its monolingual text"):
        nmt_jax.train(config, **{**arguments, "mono": other})
    mono.unlink()
    before, result = helpers.snapshot(workdir / "stages"), nmt_jax.train(config, **arguments)
    assert helpers.snapshot(workdir / "stages") == before
    assert result.steps == 250
    assert result.dev_bleu > 90
    assert all(title in (workdir / "report.html").read_text() for title in stages_of(workdir))

    english = helpers.write_lines(tmp_path / "mono.en", ["This is clearly a sentence in the English language."] * 5)
    before = helpers.snapshot(workdir)
    for wrong in ({"mono": english}, {"mono": other, "reverse_model": tmp_path / "absent"}):
        with pytest.raises(nmt_jax.UserError, match=r"is in English|no such folder"):
            nmt_jax.train(config, **{**arguments, **wrong}, overwrite=True)
    assert helpers.snapshot(workdir) == before
    reverse = helpers.snapshot(workdir / "stages/reverse")
    nmt_jax.train(config, **{**arguments, "mono": other}, reverse_model=workdir / "stages/reverse", overwrite=True)
    assert [target for _, target in made_pairs(workdir)] == helpers.read_lines(other)
    assert helpers.snapshot(workdir / "stages/reverse") == reverse


def test_a_student_learns_from_text_alone_and_ships_with_its_shortlist(cli, task, trained, tmp_path):
    mono, student = helpers.write_lines(tmp_path / "mono.en", (source for source, _ in MONO)), tmp_path / "student"
    teacher = nmt_jax.export(trained, tmp_path / "teacher", format="ctranslate2")
    settings = {name: value for name, value in helpers.TINY.items() if "layers" not in name}
    flags = [f"--mono={mono}", f"--workdir={student}", *helpers.flags_of(settings | {"train.steps": 250})]
    cli("distill", f"--teacher={teacher}", *flags, "--config.train.eval_every=250")
    sources, targets = (helpers.read_lines(task / f"test.{language}") for language in ("en", "es"))
    assert dict(made_pairs(student))[MONO[0][0]] == nmt_jax.Translator(teacher).translate([MONO[0][0]])[0]

    export = nmt_jax.export(student, tmp_path / "int8", format="ctranslate2", dtype="int8")
    nmt_jax.export(student, export, format="ctranslate2", dtype="int8")  # It knows all the files for its own.
    config = nmt_jax.Translator(export).config
    assert (config.decode.beam, config.model.decoder_layers, config.data.target_lang) == (1, 1, "es")
    assert config.model.encoder_layers > 1
    for model, shortlist in ((export, None), (export, "own"), (student, "own")):
        outputs = nmt_jax.Translator(model, shortlist=shortlist).translate(sources)
        assert sum(map(str.__eq__, outputs, targets)) >= 36
    pieces = nmt_jax.Translator(export).tokenizer.tokenizer_spec().tokens
    tokens = [[pieces[index] for index in ids] for ids in nmt_jax.Translator(export).tokenizer.encode(sources[:1])]
    whole, narrowed = (
        ctranslate2.Translator(str(export)).translate_batch(tokens, beam_size=1, use_vmap=use, return_scores=True)[0]
        for use in (False, True)
    )
    assert narrowed.hypotheses == whole.hypotheses
    assert narrowed.scores[0] > whole.scores[0]  # The other tokens take no probability.
    assert (
        "is for a model that has one"
        in cli(
            "evaluate", f"--model={teacher}", f"--test={helpers.corpus(task, 'test')}", "--shortlist=own", status=2
        ).err
    )


@pytest.mark.full
def test_two_hosts_distil_a_run_within_one_time_limit_and_overwrite_an_older_one(task, trained, tmp_path):
    mono, student = helpers.write_lines(tmp_path / "mono.en", (source for source, _ in MONO)), tmp_path / "student"
    shutil.copytree(trained, student)
    flags = [f"--mono={mono}", f"--train={helpers.corpus(task, 'train')}", *helpers.flags_of(helpers.TINY)]
    flags += [f"--workdir={student}", "--overwrite", "--config.train.minutes=10", "--config.train.steps=20"]
    with helpers.hosts("distill", f"--teacher={trained}", *flags, folder=tmp_path) as children:
        helpers.finish(children, tmp_path)
    config = json.loads((student / "config.json").read_bytes())
    assert (config["train"]["minutes"], config["train"]["steps"], len(config["data"]["train"])) == (6, 20, 2)
    assert len(made_pairs(student)) > 0.99 * (len(MONO) + len(helpers.read_lines(task / "train.en")))
    assert json.loads((student / "data.json").read_bytes())["dev"]["kept"] == 41  # The teacher's.


def test_an_attempt_that_had_no_time_to_train_costs_the_next_one_none(cli, task, tmp_path):
    mono = helpers.write_lines(tmp_path / "mono.es", (target for _, target in MONO))
    flags = [*helpers.task_flags(task), f"--mono={mono}", f"--workdir={tmp_path / 'run'}"]
    assert "30% of the job's train.minutes=0.01" in cli("train", *flags, "--config.train.minutes=0.01", status=2).err
    assert list(stages_of(tmp_path / "run").values())[-1]["seconds"] == 0


def test_a_student_is_validated_on_real_pairs_alone(cli, task, trained, tmp_path):
    real = [(source, f"Sí: {target}") for source, target in MONO[:300]]  # The teacher never writes that.
    corpus = helpers.write_lines(tmp_path / "real.tsv", map("\t".join, real))
    flags = [f"--train={corpus}", f"--workdir={tmp_path / 'run'}", *helpers.flags_of(helpers.TINY | {"train.steps": 1})]
    teacher = nmt_jax.export(trained, tmp_path / "teacher", format="ctranslate2")
    cli("distill", f"--teacher={teacher}", *flags)
    manifest = Manifest.read(epath.Path(tmp_path / "run/prepared"))
    dev = {(example.source, example.target) for example in manifest.dev_examples()}
    assert len(dev) == 15
    assert dev < set(real)
