"""A generated translation task, and ways to run the command line."""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import portpicker
import pytest

COMMAND = [sys.executable, "-m", "nmt_jax.main"]
NOUNS = {"cat": "gato", "dog": "perro", "bird": "pájaro", "child": "niño", "horse": "caballo", "wolf": "lobo"}
ADJECTIVES = {"red": "rojo", "small": "pequeño", "old": "viejo", "slow": "lento", "white": "blanco"}
VERBS = {"sees": "ve", "hears": "oye", "follows": "sigue", "wants": "quiere", "finds": "halla"}
TINY = {
    "model.width": 32,
    "model.ffn_width": 64,
    "model.heads": 4,  # With 2, whether the task is learnt depends on the seed and on the processor's rounding.
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "model.dropout": 0.05,
    "model.dtype": "float32",
    "vocab.size": 450,
    "data.batch_tokens": 384,
    "optimizer.learning_rate": 0.02,
}


class Output(NamedTuple):
    out: str
    err: str


def pairs(count, seed):
    """Words are looked up, and adjectives move behind their noun."""
    rng = random.Random(seed)

    def phrase():
        noun, adjectives = rng.choice(list(NOUNS)), rng.sample(list(ADJECTIVES), rng.randrange(2))
        return ["the", *adjectives, noun], ["el", NOUNS[noun], *(ADJECTIVES[word] for word in adjectives)]

    for _ in range(count):
        subject, verb, thing = phrase(), rng.choice(list(VERBS)), phrase()
        sides = [*subject[0], verb, *thing[0]], [*subject[1], VERBS[verb], *thing[1]]
        yield tuple(" ".join(words).capitalize() + "." for words in sides)


def write_task(folder):
    unique = list(dict.fromkeys(pairs(4000, seed=0)))
    for name, part in {"test": unique[:40], "dev": unique[40:81], "train": unique[81:]}.items():
        for language, lines in zip(("en", "es"), zip(*part, strict=True), strict=True):
            write_lines(folder / f"{name}.{language}", lines)
    return folder


def corpus(task, name):
    return f"{task / name}.en,{task / name}.es"


def task_flags(task):
    return [f"--train={corpus(task, 'train')}", f"--dev={corpus(task, 'dev')}", *flags_of(TINY)]


def write_lines(file, lines):
    file.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return file


def read_lines(file):
    return file.read_bytes().decode().split("\n")[:-1]


def metrics(workdir):
    return [json.loads(line) for line in read_lines(workdir / "metrics.jsonl")]


def process(*arguments, text="", status=0, command=COMMAND, **options):
    finished = subprocess.run([*command, *map(str, arguments)], input=text.encode(), capture_output=True, **options)
    assert finished.returncode == status, finished.stderr.decode()
    return Output(finished.stdout.decode(), finished.stderr.decode())


def shared(name):
    file = Path(__file__).parents[2] / "shared" / "data" / name
    if not file.exists():
        pytest.skip(f"../shared/data/{name} is not here.")
    return file


def flags_of(settings):
    return [f"--config.{key}={value}" for key, value in settings.items()]


@contextlib.contextmanager
def hosts(*arguments, folder, environment=None, flags_of_host=lambda host: ()):
    """Two processes on loopback, each with one device, and with its output in `folder`/N.out and N.err."""
    port, children = portpicker.pick_unused_port(), []
    joining = [f"--coordinator_address=127.0.0.1:{port}", "--num_processes=2"]
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "1", **(environment or {})}
    environment["JAX_COORDINATOR_BIND_ADDRESS"] = f"127.0.0.1:{port}"
    try:
        for host in range(2):
            command = [*COMMAND, *map(str, [*arguments, *flags_of_host(host)]), *joining, f"--process_id={host}"]
            with (folder / f"{host}.out").open("wb") as out, (folder / f"{host}.err").open("wb") as err:
                children.append(subprocess.Popen(command, stdout=out, stderr=err, env=environment))
        yield children
    finally:
        for child in children:
            child.kill()
            child.wait()


def finish(children, folder, status=0):
    """The output of each host. The time limit only turns a hang into a failure."""
    statuses = [child.wait(timeout=400) for child in children]
    outputs = [Output(*((folder / f"{host}.{kind}").read_text("utf-8") for kind in ("out", "err"))) for host in (0, 1)]
    assert statuses == [status, status], outputs
    return outputs


def wait_until(condition, children):
    while not condition():
        assert all(child.poll() is None for child in children), "A process ended too soon."
        time.sleep(0.01)


def snapshot(folder):
    """The content of each file at any depth, by its relative path."""
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def killed_at(point, folder, script="from nmt_jax.main import run; run()"):
    """A command that runs `script`, and gets SIGKILL just before its `point`th change to a file within `folder`."""
    hook = f"""
import os, signal, sys
changes = 0
def count(event, arguments):
    global changes
    is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if is_write or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "shutil.rmtree"):
        changes += str(arguments[0]).startswith({str(folder)!r})
        if changes == {point}:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
"""
    return [sys.executable, "-c", hook + script]
