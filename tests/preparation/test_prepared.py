"""Prepared folders, the cache, and the filters that act on them."""

import json
import os
import shutil
import threading

import numpy as np
import pytest

from nmt_jax import UserError
from nmt_jax.data import encoding, spool
from nmt_jax.data.store import PreparedData
from nmt_jax.io import paths, reading, writing
from nmt_jax.records import Example
from tests import helpers
from tests.data.helpers import set_up_run, tsv

PAIRS = list(dict.fromkeys(helpers.pairs(300, seed=1)))
SIZE = "--config.vocab.size=450"


def dataset(*train, **keys):
    return set_up_run({"data.train": train, "vocab.size": 450, **{f"data.{key}": keys[key] for key in keys}}).dataset


def decoded(data):
    sides = (map(data.vocab.decode, side) for side in data.train.values())
    return list(zip(*sides, strict=True))


@pytest.fixture
def folder(tmp_path, cli):
    corpora = f"--train={tsv(tmp_path / 'a.tsv', PAIRS[20:])}", f"--dev={tsv(tmp_path / 'dev.tsv', PAIRS[:20])}"
    cli("prepare", *corpora, SIZE, f"--output={tmp_path / 'data'}")
    return tmp_path / "data"


def test_many_shards_give_back_every_pair_in_order_after_a_move(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_PAIRS", 7)
    monkeypatch.setattr(encoding, "_SHARD_BYTES", 2000)
    pairs = [*PAIRS, ("</s> ▁ ɓ", "½  m²")]
    corpus = tsv(tmp_path / "a.tsv", pairs)
    cli("prepare", f"--train={corpus}", SIZE, f"--output={tmp_path / 'data'}")
    moved = (tmp_path / "data").rename(tmp_path / "moved")
    assert cli("read", moved).out == cli("read", corpus).out
    shards = PreparedData.open(paths.path(moved)).shards
    assert len(shards) > 3
    assert isinstance(shards[0]["source"].base, np.memmap)
    data = dataset(str(moved))
    held_out = [(pair.source, pair.target) for pair in data.dev_examples]
    assert len(held_out) == len(pairs) // 20
    assert decoded(data) == [pair for pair in pairs if pair not in held_out]
    assert decoded(dataset(str(moved), dev=tsv(tmp_path / "dev.tsv", [("a", "b")]))) == pairs


def test_each_filter_counts_its_pairs_and_names_the_first(tmp_path, cli):
    dev, test, clean = PAIRS[:5], PAIRS[5:10], PAIRS[10:]
    bad = {
        "empty_side": [("a", " "), ("", "b")],
        "dev_overlap": [dev[0], (f"{dev[1][0]} ", "otro"), dev[0]],
        "test_overlap": [test[2]],
        "duplicate": [clean[0], clean[0], clean[9], clean[4]],
        "too_long": [("cat " * 70, "gato " * 70)],
        "length_ratio": [("cat", "gato " * 30), ("dog " * 30, "perro")],
    }
    clean += [clean[0][::-1], (clean[0][0], "Otro gato ve el perro.")]
    rows = [*clean, *(pair for pairs in bad.values() for pair in pairs)]
    corpus, keys = tsv(tmp_path / "a.tsv", rows), {"max_length": 64, "max_ratio": 4, "drop_duplicates": True}
    keys |= {"exclude": tsv(tmp_path / "test.tsv", test), "dev": tsv(tmp_path / "dev.tsv", dev)}
    flags = helpers.flags_of({f"data.{key}": value for key, value in keys.items()})
    cli("prepare", f"--train={corpus}", SIZE, *flags, f"--output={tmp_path / 'data'}")
    record = json.loads((tmp_path / "data/data.json").read_text())
    assert record["train"]["dropped"] == {reason: len(pairs) for reason, pairs in bad.items()}
    lines = len(clean) + 1 + np.cumsum([0, *map(len, bad.values())])
    assert record["train"]["first_dropped"] == {name: f"{corpus}:{n}" for name, n in zip(bad, lines, strict=False)}
    assert (record["train"]["read"], record["train"]["kept"]) == (len(rows), len(clean))
    for file in tmp_path.glob("*.tsv"):
        file.unlink()
    assert dataset(str(tmp_path / "data")).record == record
    assert decoded(dataset(str(tmp_path / "data"))) == clean
    assert "duplicate" not in dataset(str(tmp_path / "data"), drop_duplicates=False).record["train"]["dropped"]


def test_validating_on_the_training_text_keeps_it_with_a_warning(tmp_path, caplog):
    corpus = tsv(tmp_path / "a.tsv", PAIRS)
    assert decoded(dataset(corpus, dev=corpus)) == PAIRS
    assert "in the validation set too" in caplog.text


@pytest.mark.parametrize(
    ("keys", "shares"), [({}, []), ({"weights": (1, 3)}, [0.25, 0.75]), ({"temperature": 2}, [0.75, 0.25])]
)
def test_shares_follow_weights_or_temperature(tmp_path, keys, shares):
    corpora = tsv(tmp_path / "a.tsv", PAIRS[:180]), tsv(tmp_path / "b.tsv", PAIRS[180:200])
    mixture = dataset(*corpora, dev=tsv(tmp_path / "dev.tsv", PAIRS[200:]), **keys).shares
    assert [corpus.share for corpus in mixture] == pytest.approx(shares)


@pytest.mark.parametrize("keys", [{"weights": (1, 2)}, {"weights": (0,)}, {"weights": (1,), "temperature": 2}])
def test_weights_that_do_not_fit_are_refused(folder, keys):
    with pytest.raises(UserError, match=r"data\.weights"):
        dataset(str(folder), **keys)


def test_a_corpus_is_prepared_once_and_again_when_it_changes(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    corpus = tsv(tmp_path / "a.tsv", [(*pair, f"note {n}") for n, pair in enumerate(PAIRS)])
    first = decoded(dataset(corpus))
    with monkeypatch.context() as patch:
        patch.setattr(reading, "open_bytes", None)
        assert decoded(dataset(corpus, max_ratio=9)) == first
    assert caplog.text.count("has 3 columns") == 2
    (shard,) = tmp_path.glob("cache/prepared/*/*/shards/00000.source.*.npy")
    shard.write_bytes(shard.read_bytes()[:-1] + b"\xff")
    assert decoded(dataset(corpus)) == first
    (tmp_path / "a.tsv").write_text((tmp_path / "a.tsv").read_text().replace("gato", "pato"))
    assert decoded(dataset(corpus)) == [(source, target.replace("gato", "pato")) for source, target in first]
    assert len(list(tmp_path.glob("cache/prepared/*/*/prepared.json"))) == 1


def test_a_pipe_is_read_each_time(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.tsv")
    for pairs in (PAIRS[:50], PAIRS[50:100]):
        threading.Thread(target=tsv, args=(pipe, pairs), daemon=True).start()
        assert decoded(dataset(str(pipe), dev=tsv(tmp_path / "dev.tsv", PAIRS[100:]))) == pairs


def test_another_vocabulary_is_refused(folder, tmp_path, cli):
    other = tmp_path / "other"
    cli("prepare", f"--train={tmp_path / 'a.tsv'}", "--config.vocab.size=400", f"--output={other}")
    assert "was 400 and is now 450" in cli("config", f"--train={other}", SIZE, status=2).err
    assert "The vocabularies differ" in cli("config", f"--train={folder}", f"--train={other}", status=2).err
    shutil.copy(other / "vocab.model", folder)
    with pytest.raises(UserError, match=r"encoded with the vocabulary \w{16}, but its vocab.model is \w{16}"):
        dataset(str(folder))


def test_raw_text_beside_a_prepared_folder_takes_its_vocabulary(folder, tmp_path):
    data = dataset(str(folder), tsv(tmp_path / "b.tsv", [("ɓa", "ɗo")]), dev=str(tmp_path / "dev.tsv"))
    assert decoded(data) == [*PAIRS[20:], ("ɓa", "ɗo")]
    assert data.vocab.to_bytes() == (folder / "vocab.model").read_bytes()


@pytest.mark.parametrize("name", ["shards/00000.source.*", "shards/00000.pairs.*", "prepared.json"])
@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_a_damaged_file_is_named(folder, name, damage):
    (file,) = folder.glob(name)
    content = bytearray(file.read_bytes())
    content[content.rindex(b"el ") if name.endswith("json") else -9] ^= 1
    file.write_bytes(content if damage == "flip" else content[:200])
    with pytest.raises(UserError, match=name):
        dataset(str(folder))


def test_other_files_are_not_replaced(folder, tmp_path, cli):
    assert "holds other files" in cli("prepare", f"--train={folder}", f"--output={tmp_path}", status=2).err
    (tmp_path / "prepared.json").write_text('{"mine": 1}')
    assert "holds other files" in cli("prepare", f"--train={folder}", f"--output={tmp_path}", status=2).err
    assert "not the workdir of a run" in cli(f"--train={folder}", f"--workdir={folder}", "--overwrite", status=2).err


def test_a_folder_beside_other_text_keeps_its_validation_set_and_its_exclusions(folder, tmp_path, cli):
    exclude = f"--config.data.exclude={tsv(tmp_path / 'test.tsv', PAIRS[20:30])}"
    cli("prepare", f"--train={folder}", exclude, f"--output={folder}")
    data = dataset(str(folder), tsv(tmp_path / "b.tsv", [PAIRS[0], PAIRS[20], ("a", "b")]))
    assert decoded(data) == [*PAIRS[30:], ("a", "b")]
    assert [pair.source for pair in data.dev_examples] == [source for source, _ in PAIRS[:20]]


def test_a_failure_to_prepare_again_leaves_the_folder_whole(folder, tmp_path, cli, monkeypatch):
    again = "prepare", f"--train={tsv(tmp_path / 'b.tsv', PAIRS[:99])}", SIZE, "--overwrite"
    cli(*again, f"--output={tmp_path / 'cached'}")
    with monkeypatch.context() as patch:
        patch.setattr(writing, "write_bytes", lambda file, _: open("/dev/full", "wb", 0).write(b"x"))  # noqa: PTH123, SIM115
        assert "No space left" in cli(*again, f"--output={folder}", status=2).err
    assert decoded(dataset(str(folder))) == PAIRS[20:]
    cli(*again, f"--output={folder}")
    assert len(list((folder / "shards").iterdir())) == 3
    with pytest.raises(UserError, match="held_out was 1000 and is now 2"):
        dataset(str(folder), held_out=2)
    (folder / "prepared.json").unlink()
    assert "prepared.json is missing" in cli("read", folder, status=2).err


def test_another_corpus_or_a_later_format_is_not_replaced(folder, tmp_path, cli):
    before, other = helpers.snapshot(folder), f"--train={tsv(tmp_path / 'b.tsv', PAIRS[:99])}"
    assert "holds the prepared data of" in cli("prepare", other, SIZE, f"--output={folder}", status=2).err
    assert helpers.snapshot(folder) == before
    cli("prepare", f"--train={tsv(tmp_path / 'a.tsv', PAIRS[:200])}", SIZE, f"--output={folder}")
    assert len(cli("read", folder).out.splitlines()) == 200
    (manifest := folder / "prepared.json").write_text(manifest.read_text().replace('_version": 1', '_version": 2'))
    before = helpers.snapshot(folder)
    assert "Upgrade" in cli("prepare", other, SIZE, f"--output={folder}", "--overwrite", status=2).err
    assert helpers.snapshot(folder) == before


def test_prepare_sizes_the_vocabulary_from_the_corpus_alone(tmp_path, cli, monkeypatch):
    """The text stands for 40 million pairs, for which a CPU's hour would get 4,000 pieces."""
    read = spool.TextSpool.__init__

    def read_as_large(self, *arguments):
        read(self, *arguments)
        self.target_bytes = 5 * 10**9

    monkeypatch.setattr(spool.TextSpool, "__init__", read_as_large)
    monkeypatch.setattr(spool, "_VOCAB_BYTES", 10**10)
    cli("prepare", f"--train={tsv(tmp_path / 'a.tsv', PAIRS)}", f"--output={tmp_path / 'data'}")
    assert json.loads((tmp_path / "data/prepared.json").read_text())["vocab_asked"]["size"] == 32000


def test_prepare_tells_corpora_of_one_name_apart(cli, tmp_path, monkeypatch):
    for seed, name in enumerate(("first", "second")):
        (tmp_path / name).mkdir()
        helpers.write_lines(tmp_path / name / "a.tsv", map("\t".join, helpers.pairs(60, seed)))
    command = "prepare", "--train=a.tsv", f"--output={tmp_path / 'data'}"
    monkeypatch.chdir(tmp_path / "first")
    cli(*command)
    helpers.write_lines(tmp_path / "first" / "a.tsv", map("\t".join, helpers.pairs(70, 2)))
    cli(*command)
    before = helpers.snapshot(tmp_path / "data")
    monkeypatch.chdir(tmp_path / "second")
    assert "--overwrite" in cli(*command, status=2).err
    assert helpers.snapshot(tmp_path / "data") == before


def test_validation_examples_keep_their_stored_field_names(folder):
    stored = json.loads((folder / "prepared.json").read_text("utf-8"))["dev"][0]
    assert list(stored) == ["streams", "file", "line", "fault", "direction", "hidden"]
    assert Example.from_record({**stored, "hidden": ["<b>"]}).placeholders == ["<b>"]
