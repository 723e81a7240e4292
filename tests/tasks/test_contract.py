"""What every task in `tasks.TASKS` must do, and that no other package asks which task it serves."""

import ast
import math
import random
import shutil
import sys
from pathlib import Path

import pytest

import nmt_jax
from nmt_jax import Problem, Translator, problems, tasks
from nmt_jax.config.layers import PartialConfig
from nmt_jax.corpora import Record
from nmt_jax.metrics import METRICS
from tests import helpers
from tests.problems.helpers import isolated_problems

PACKAGE = Path(nmt_jax.__file__).parent
SENTENCES = list(dict.fromkeys(source.lower().rstrip(".") for source, _ in helpers.pairs(400, seed=0)))
STEPS = 40


def rows(task, sentences):
    """Each sentence, and for a task that has a second field, a mark for each of its words.

    The marks can be read as a translation, as one label or as tags.
    """
    for sentence in sentences:
        marks = ["N" if word in helpers.NOUNS else "O" for word in sentence.split()]
        marks[0] = random.Random(sentence).choice("NO")  # So that no loss comes near 0, where any mask would pass.
        yield (sentence, " ".join(marks))[: min(task.record_layout.field_counts)]


def examples(task, sentences):
    return list(task.examples_from_records((Record(row, "test", 1) for row in rows(task, sentences)), tokenizer=""))


def train(task, workdir, steps):
    name = f"contract_{task.name}"
    splits = {"train": SENTENCES[20:], "dev": SENTENCES[:20], "test": SENTENCES[:20]}
    generators = {split: lambda lines=lines: rows(task, lines) for split, lines in splits.items()}
    problems.register(Problem(name, task=task.name, **generators))
    settings = {
        **{key: value for key, value in helpers.TINY.items() if key not in task.required_settings},
        "problem.name": name,
        "vocab.kind": "word",
        "optimizer.schedule": "inverse_sqrt",  # It does not depend on the length of the run.
        "optimizer.warmup_steps": 5,
        "train.steps": steps,
        "train.log_every": 1,
        "train.eval_every": STEPS // 2,
    }
    return nmt_jax.train(settings, workdir=workdir)


def losses(workdir):
    return [record["train/loss"] for record in helpers.metrics(workdir)]


@pytest.fixture(scope="module", params=list(tasks.TASKS))
def run(request, tmp_path_factory):
    """A task, the workdir of a short run of it, and the run's result."""
    task, workdir = tasks.get(request.param), tmp_path_factory.mktemp(request.param) / "run"
    with isolated_problems():
        yield task, workdir, train(task, workdir, STEPS)


def test_a_task_trains(run):
    _, workdir, result = run
    assert losses(workdir)[-1] < 0.7 * losses(workdir)[0]
    assert result.dev_scores and all(map(math.isfinite, result.dev_scores.values()))


def test_only_translation_has_a_robustness_table(run):
    task, workdir, _ = run
    if not task.uses_text_stages:
        with pytest.raises(nmt_jax.UserError, match=f"is for translation, and .* is for {task.name}"):
            nmt_jax.evaluate(workdir, [("a", "b")], robustness=True)


@pytest.mark.full
def test_a_task_resumes_exactly(run, tmp_path):
    task, workdir, _ = run
    for steps in (STEPS // 2, STEPS):
        train(task, tmp_path / "run", steps)
    assert losses(tmp_path / "run") == losses(workdir)


def test_a_task_decodes_from_its_model_folder_alone(run, tmp_path):
    task, workdir, _ = run
    translator = Translator(shutil.copytree(workdir / "model", tmp_path / "model"))
    outputs = translator.translate(SENTENCES[:5], beam=2)
    assert len(outputs) == 5 and all(outputs)
    references = [example.target for example in examples(task, SENTENCES[:5])]
    for output, reference in zip(outputs, references, strict=True):
        assert len(task.labels_of(output)) == len(task.labels_of(reference))


def test_the_validation_loss_is_that_of_the_targets_alone(run):
    """`score` is the reference for the task's loss mask."""
    task, workdir, result = run
    translator, dev = Translator(workdir), examples(task, SENTENCES[:20])
    sources, targets = [example.source for example in dev], [example.target for example in dev]
    tokens = sum(map(len, translator.tokenizer.encode(targets, "target")))
    assert -sum(translator.score(sources, targets)) / tokens == pytest.approx(result.dev_loss, rel=1e-3)


def test_a_task_is_evaluated_by_its_metrics(run):
    task, workdir, _ = run
    assert nmt_jax.evaluate(workdir, beam=1).scores.keys() == set(task.test_metrics)


@pytest.mark.parametrize("task", tasks.TASKS.values(), ids=list(tasks.TASKS))
def test_a_tasks_defaults_and_metrics_pass_its_own_check(task):
    task.check(PartialConfig({"data.task": task.name, **task.defaults}))
    assert set(task.test_metrics) <= set(task.metric_names) <= set(METRICS)


def test_importing_the_tasks_does_not_import_jax():
    helpers.process("-c", "import sys, nmt_jax.tasks; assert 'jax' not in sys.modules", command=[sys.executable])


def questions_about_the_task(source):
    """Yields the line of each expression that tells tasks apart without calling a `Task`."""
    # "translation" is an ordinary word too, such as a key of JSON output, so it counts only in a comparison.
    telling_names = set(tasks.TASKS) - {tasks.DEFAULT.name}
    task_modules = {type(task).__module__ for task in tasks.TASKS.values()} | {"nmt_jax.tasks.labels"}
    tree = ast.parse(source)
    declarations = [node.value for node in ast.walk(tree) if isinstance(node, ast.keyword) and node.arg == "task"]
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)) if text in telling_names and node not in declarations:
                yield node.lineno
            case ast.Attribute(attr="writes" | "has_labels"):
                yield node.lineno
            case ast.ImportFrom(module=module) if module in task_modules:
                yield node.lineno
            case ast.Compare() if "task" in (text := ast.unparse(node)):
                if repr(tasks.DEFAULT.name) in text or text.endswith("tasks.DEFAULT"):
                    yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        "if config.data.task == 'translation': pass",
        "epochs = {'tagging': 12}[task]",
        "x = task is tasks.DEFAULT",
        "x = model.writes != 'text'",
        "from nmt_jax.tasks.tagging import Tagging",
    ],
)
def test_a_question_about_the_task_is_noticed(source):
    assert list(questions_about_the_task(source)) == [1]


def test_no_code_outside_tasks_asks_which_task_it_is():
    """`config/` declares the keys and their values."""
    questions = [
        f"{file.relative_to(PACKAGE)}:{line}"
        for file in PACKAGE.rglob("*.py")
        if file.relative_to(PACKAGE).parts[0] not in ("tasks", "config")
        for line in questions_about_the_task(file.read_text("utf-8"))
    ]
    assert not questions, "Give `Task` a method or a property for each of these."
