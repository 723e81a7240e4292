"""A generated translation task, and ways to run the command line."""

import json
import random
import subprocess
import sys
from typing import NamedTuple

COMMAND = [sys.executable, "-m", "nmt_jax.main"]
NOUNS = {"cat": "gato", "dog": "perro", "bird": "pájaro", "child": "niño", "horse": "caballo", "wolf": "lobo"}
ADJECTIVES = {"red": "rojo", "small": "pequeño", "old": "viejo", "slow": "lento", "white": "blanco"}
VERBS = {"sees": "ve", "hears": "oye", "follows": "sigue", "wants": "quiere", "finds": "halla"}
TINY = {
    "model.width": 32,
    "model.ffn_width": 64,
    "model.heads": 2,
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
    sizes = [f"--config.{key}={value}" for key, value in TINY.items()]
    return [f"--train={corpus(task, 'train')}", f"--dev={corpus(task, 'dev')}", *sizes]


def write_lines(file, lines):
    file.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return file


def read_lines(file):
    return file.read_bytes().decode().split("\n")[:-1]


def metrics(workdir):
    return [json.loads(line) for line in read_lines(workdir / "metrics.jsonl")]


def process(*arguments, text="", status=0, command=COMMAND, **options):
    done = subprocess.run([*command, *map(str, arguments)], input=text.encode(), capture_output=True, **options)
    assert done.returncode == status, done.stderr.decode()
    return Output(done.stdout.decode(), done.stderr.decode())
