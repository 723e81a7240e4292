"""`tfds:` corpora, built by the real library from toy builders and from a loopback copy of WMT's site."""

import functools
import gzip
import http.server
import inspect
import io
import json
import os
import shutil
import signal
import socket
import struct
import sys
import tarfile
import threading

import fsspec
import pytest
import tensorflow_datasets as tfds
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.translate import wmt

from nmt_jax.corpora import CorpusSpec, ReadOptions, read_pairs, tfds_patches
from nmt_jax.errors import Outage, UserError
from tests import helpers

PAIRS = [(f"Line {number},\twith\u2028more", f"Zeile {number} größer 🙂") for number in range(200)]
WMT = "tfds:wmt14_translate/de-en"


class ToyPairs(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.2.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="de-en"), tfds.core.BuilderConfig(name="nested"))

    def _info(self):
        features = tfds.features.Translation(["de", "en"])
        if self.builder_config.name == "nested":
            features = tfds.features.FeaturesDict({"id": tfds.features.Text(), "translation": features})
        return tfds.core.DatasetInfo(builder=self, features=features, disable_shuffling=True)

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(PAIRS), "test": self._generate_examples([("", "Leer"), ("A", "B")])}

    def _generate_examples(self, pairs):
        for number, (english, german) in enumerate(pairs):
            pair = {"en": english, "de": german}
            yield number, {"id": str(number), "translation": pair} if self.builder_config.name == "nested" else pair


class ToyReviews(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {"text": tfds.features.Text(), "label": tfds.features.ClassLabel(names=["neg", "pos"])}
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        return enumerate([{"text": "Fine", "label": 1}, {"text": "Unrated", "label": -1}])


def test_a_class_is_read_by_its_name(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    output = cli("read", "tfds:toy_reviews:train", "--config.data.task=classification")
    assert json.loads(output.out) == {"source": "Fine", "target": "pos"}
    assert "dropped 1" in output.err


def read(name, source="en", target="de"):
    return [
        (example.source, example.target) for example in read_pairs(CorpusSpec.parse(name, ReadOptions(source, target)))
    ]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    other_hosts, resolve = [], socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if host != "127.0.0.1":
            other_hosts.append(host)
            raise socket.gaierror("a test may use loopback only")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setenv("no_proxy", "*")
    yield
    assert not other_hosts


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "sets"))
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "sets"


@pytest.fixture
def sharded(root):
    """The toy set in two files a split, as tensorflow-datasets builds it by itself."""
    builder = ToyPairs(data_dir=root, file_format="array_record")
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False))
    return builder


def point_wmt_at(address, monkeypatch):
    for subset in wmt.DATASET_MAP.values():
        monkeypatch.setattr(subset, "_urls", [f"{address}/{url.partition('//')[2]}" for url in subset._urls])


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Serves small archives, laid out as WMT's are, to the real builder. Yields the pairs of each split."""

    def archive(name, stem, pairs, form="{}", endings=(".en", ".de")):
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        members.setdefault(name, {}).update(
            (stem + ending, "".join(form.format(line) + "\n" for line in lines).encode())
            for ending, lines in zip(endings, zip(*pairs, strict=True), strict=True)
        )
        with tarfile.open(tmp_path / "site" / name, "w:gz") as tar:
            for path, content in members[name].items():
                entry = tarfile.TarInfo(path)
                entry.size = len(content)
                tar.addfile(entry, io.BytesIO(content))

    members, dev = {}, "data.statmt.org/wmt19/translation-task/dev.tgz"
    archive("www.statmt.org/wmt13/training-parallel-europarl-v7.tgz", "training/europarl-v7.de-en", PAIRS[:60])
    archive("www.statmt.org/wmt13/training-parallel-commoncrawl.tgz", "commoncrawl.de-en", PAIRS[60:120])
    archive("www.statmt.org/wmt14/training-parallel-nc-v9.tgz", "training/news-commentary-v9.de-en", PAIRS[120:180])
    archive(dev, "dev/newstest2013", PAIRS[180:190])
    archive(dev, "dev/newstest2014-deen", PAIRS[190:], '<seg id="1">{}</seg>', ("-ref.en.sgm", "-src.de.sgm"))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        point_wmt_at(f"http://127.0.0.1:{server.server_port}", monkeypatch)
        yield {"train": PAIRS[:180], "validation": PAIRS[180:190], "test": PAIRS[190:]}
        server.shutdown()


@pytest.fixture
def bucket(monkeypatch):
    class Bucket(MemoryFileSystem):
        protocol, store, pseudo_dirs = "gs", {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(os.fspath(path).removeprefix("gs://"))

        def mv(self, *arguments, **options):
            raise OSError("a bucket cannot rename")

    fake = Bucket(skip_instance_cache=True)
    filesystems = {"gcs": fake, "file": fsspec.filesystem("file")}
    monkeypatch.setattr(backend.fsspec_backend, "_get_filesystem", filesystems.__getitem__)
    monkeypatch.setenv("TFDS_DATA_DIR", "gs://bucket/sets")
    return fake


@pytest.mark.parametrize("name", ["toy_pairs", "toy_pairs/de-en", "toy_pairs/de-en:1.2.0", "toy_pairs/nested:1.*.*"])
def test_a_set_is_built_and_its_sides_are_picked_by_language(name):
    assert read(f"tfds:{name}:train") == PAIRS
    assert read(f"tfds:{name}:train", "deu", "") == [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize("split", ["train", "train[:1%]", "train[90:110]", "train[-3:]+test", "train[5:5]", "all"])
def test_splits_and_slices_give_what_tensorflow_datasets_gives(sharded, split, monkeypatch):
    monkeypatch.setattr("nmt_jax.corpora.tfds._RECORDS_PER_READ", 7)
    source = [] if split == "train[5:5]" else sharded.as_data_source(split)
    assert read(f"tfds:toy_pairs:{split}") == [(pair["en"].decode(), pair["de"].decode()) for pair in source]


def test_read_needs_no_builder_and_imports_neither_jax_nor_tensorflow(sharded):
    code = "import sys, nmt_jax.main as m; m.main(sys.argv[1:]); assert not {'jax', 'tensorflow'} & {*sys.modules}"
    flags = "read", "tfds:toy_pairs:test", "--source_lang=en", "--target_lang=de"
    out, err = helpers.process(*flags, command=[sys.executable, "-c", code])
    assert json.loads(out) == {"source": "A", "target": "B"}
    assert "tfds:toy_pairs:test:1" in err


def test_wmt14_is_downloaded_once_and_nothing_is_printed(site, tmp_path, capsys):
    assert sorted(read(f"{WMT}:train")) == sorted(site["train"])
    shutil.rmtree(tmp_path / "site")
    shutil.rmtree(tmp_path / "sets/downloads")
    assert sorted(read(f"{WMT}:validation")) == site["validation"]
    assert sorted(read(f"{WMT}:test")) == site["test"]
    assert not capsys.readouterr().out


def test_a_build_that_spills_to_disk_has_the_same_order(site, tmp_path, monkeypatch):
    in_memory = read(f"{WMT}:train")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "other"))
    monkeypatch.setattr("nmt_jax.corpora.tfds_patches._SHUFFLE_BYTES", 100)
    assert read(f"{WMT}:train") == in_memory


def test_offline_it_names_the_address_and_the_ways_round_it(monkeypatch, cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_wmt_at(address := f"http://127.0.0.1:{closed.getsockname()[1]}", monkeypatch)
        out, err = cli("read", f"{WMT}:train", "--source_lang=en", status=1)
    assert f"Could not download {address}/www.statmt.org/wmt13/training-parallel-europarl-v7.tgz" in err
    assert "Connection refused" in err
    assert all(remedy in err for remedy in ("--train", "--dev", "TFDS_DATA_DIR"))
    assert not out


def reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    os.close(handler.connection.detach())


def break_off(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", "100000")
    handler.end_headers()
    handler.wfile.write(bytes(20000))


FAULTS = {
    "503": lambda handler: handler.send_error(503),
    "429": lambda handler: handler.send_error(429),
    "reset": reset,
    "cut short": break_off,
}


def fail_requests(monkeypatch, fault, count):
    """Makes the first `count` requests for the dev archive fail. Returns the list to which each is added."""
    serve, requests = http.server.SimpleHTTPRequestHandler.do_GET, []

    def answer(handler):
        if handler.path.endswith("dev.tgz"):
            requests.append(handler.path)
            if len(requests) <= count:
                return FAULTS[fault](handler)
        return serve(handler)

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", answer)
    monkeypatch.setattr("nmt_jax.corpora.tfds_patches._RETRY_SECONDS", (0, 0, 0, 0))
    monkeypatch.setattr("urllib3.util.retry.Retry.get_backoff_time", lambda _: 0)
    return requests


@pytest.mark.parametrize("fault", FAULTS)
def test_a_download_outlasts_a_passing_fault(site, monkeypatch, fault):
    fail_requests(monkeypatch, fault, 4)
    assert sorted(read(f"{WMT}:test")) == site["test"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_of_the_server_exits_for_a_launcher_to_retry(site, monkeypatch, cli, fault):
    requests = fail_requests(monkeypatch, fault, 1000)
    err = cli("read", f"{WMT}:test", "--source_lang=en", status=1).err
    assert "dev.tgz" in err
    assert "again later" in err
    assert len(requests) >= 5


def test_files_that_must_be_fetched_by_hand_are_named_before_any_download():
    with pytest.raises(UserError, match=r"czeng_10.*cannot download.*data-plaintext-format\.0\.tar.*manual"):
        read("tfds:wmt14_translate/cs-en:test", "cs", "en")


def test_ctrl_c_ends_a_download(site, monkeypatch):
    hung_up = threading.Event()

    def trickle(handler):
        handler.send_response(200)
        handler.end_headers()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            for _ in range(1000):
                handler.wfile.write(bytes(8192))
                hung_up.wait(0.01)
        except OSError:
            hung_up.set()

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", trickle)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    with pytest.raises(KeyboardInterrupt):
        read(f"{WMT}:train")
    signal.signal(signal.SIGINT, before)
    assert hung_up.wait(60)


def test_a_failed_build_can_be_tried_again(site, tmp_path):
    archive = tmp_path / "site/data.statmt.org/wmt19/translation-task/dev.tgz"
    content = archive.read_bytes()
    archive.unlink()
    with pytest.raises(UserError, match=r"Could not download \S+dev\.tgz.*404") as refusal:
        read(f"{WMT}:test")
    assert not isinstance(refusal.value, Outage)
    archive.write_bytes(content)
    assert sorted(read(f"{WMT}:test")) == site["test"]


def test_a_damaged_archive_is_named(site, tmp_path):
    (tmp_path / "site/data.statmt.org/wmt19/translation-task/dev.tgz").write_bytes(gzip.compress(b"no tar"))
    with pytest.raises(UserError, match=r"Could not build wmt14.*extracting \S+\.tgz.*delete \S+downloads"):
        read(f"{WMT}:test")


def test_a_set_in_a_bucket_outlives_the_local_disk(bucket, tmp_path, monkeypatch):
    assert read("tfds:toy_pairs:train") == PAIRS
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.delattr(ToyPairs, "_split_generators")
    assert read("tfds:toy_pairs:train") == PAIRS
    assert not (tmp_path / "cache").exists()


def test_an_upload_that_broke_off_is_finished(bucket):
    read("tfds:toy_pairs:test")
    whole = bucket.find("bucket")
    bucket.rm([file for file in whole if "train" in file or file.endswith(".json")])
    assert read("tfds:toy_pairs:train") == PAIRS
    assert bucket.find("bucket") == whole


@pytest.fixture
def tfrecords(sharded):
    """The same set in TensorFlow's own format, written by tensorboardX."""
    from array_record.python.array_record_module import ArrayRecordReader
    from tensorboardX.record_writer import RecordWriter

    for file in sharded.data_path.glob("*.array_record-*"):
        writer = RecordWriter(str(file.with_name(file.name.replace("array_record", "tfrecord"))))
        for record in ArrayRecordReader(str(file)).read_all():
            writer.write(record)
        writer.close()
        file.unlink()
    info = sharded.data_path / "dataset_info.json"
    info.write_text(info.read_text().replace('"array_record"', '"tfrecord"'))


def test_a_set_that_tensorflow_built_is_read(tfrecords):
    assert read("tfds:toy_pairs:train[90:110]") == PAIRS[90:110]


@pytest.mark.parametrize("form", ["sharded", "tfrecords"])
@pytest.mark.parametrize("damage", ["lost", "cut", "flipped"])
def test_a_damaged_file_is_named(form, damage, root, request):
    request.getfixturevalue(form)
    file = min(root.glob("toy_pairs/*/*/toy_pairs-train*"))
    content = bytearray(file.read_bytes())
    content[1000] ^= 1
    file.write_bytes(content[:900] if damage == "cut" else content)
    if damage == "lost":
        file.unlink()
    with pytest.raises(UserError, match=f"Could not read .*{file.name}.*build it again"):
        read("tfds:toy_pairs:train")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("toy_pairs", "write tfds:NAME"),
        ("toy_pairs:1.2.0", "write tfds:NAME"),
        ("wmt14_translat/de-en:train", "Did you mean wmt14_translate?"),
        ("huggingface:wmt14:train", "has no data set huggingface"),
        ("wmt14_translate/en-de:train", "no config en-de. Choose from cs-en, de-en,"),
        ("wmt14_translate/de-en:9.0.0:train", "9.0.0"),
        ("wmt14_translate/fr-en:train", "holds en, fr, but you asked for en to de"),
        ("mnist:train", "no two features of plain text"),
        ("toy_pairs:tran", "no split tran. Did you mean train?"),
        ("toy_pairs:train[a:b]", "Write a slice as in"),
        ("toy_pairs:train[:101%]", "Write a slice as in"),
    ],
)
def test_mistakes_are_explained(name, message, cli):
    out, err = cli("read", f"tfds:{name}", "--source_lang=en", "--target_lang=de", status=2)
    assert message in err
    assert not out


def test_the_direction_is_never_guessed(cli):
    assert "holds de, en. Name two of them with --source_lang" in cli("read", f"{WMT}:train", status=2).err
    with pytest.raises(UserError, match=r"holds de, en\. Name two of them with source_lang"):
        read(f"{WMT}:train", "", "")


def test_the_private_names_that_are_patched_still_exist():
    """If this fails, tensorflow-datasets has moved one of them, and `tfds_patches.py` must follow it."""
    original = downloader._open_url
    with tfds_patches.patched():
        assert downloader._open_url is not original
    assert downloader._open_url is original
    assert list(inspect.signature(downloader._Downloader._sync_download).parameters)[:2] == ["self", "url"]


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tensorflow_datasets")]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(UserError, match=r"nmt-jax\[tfds\].*give train='SOURCE,TARGET'"):
        read(f"{WMT}:train")
