"""URLs: each read gives what is there now, secrets are never stored, and the cache is private and bounded."""

import base64
import http.server
import io
import os
import stat
import tarfile
import threading
import time
import zipfile
from pathlib import Path

import pytest

from nmt_jax.errors import Outage, UserError
from nmt_jax.io import cache, downloads, reading, url_secrets
from tests import helpers

PAIRS = list(dict.fromkeys(helpers.pairs(300, seed=1)))
LONG_AGO = "Mon, 01 Jan 2024 00:00:00 GMT"


class Site(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Authorization")))
        self.send_response(server.status)
        for name, value in {"Content-Length": len(server.content), **server.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def cache_root(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def site(cache_root, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Site) as server:
        server.status, server.content, server.headers, server.requests = 200, b"one\n", {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def lines(url):
    return list(reading.read_lines(url))


def tsv(pairs):
    return "".join(f"{source}\t{target}\n" for source, target in pairs).encode()


def test_members_of_archives_are_read(site):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("in/a.txt", "one\ntwo\n")
    site.content = content.getvalue()
    assert lines(f"{site.url}/a.zip?token=abc#in/a.txt") == ["one", "two"]
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.add(__file__, "in/a.txt")
    site.content = content.getvalue()
    assert lines(f"{site.url}/a.tgz#in/a.txt") == helpers.read_lines(Path(__file__))


@pytest.mark.parametrize("header", [None, "ETag", "Last-Modified"])
def test_a_change_at_the_address_is_seen(site, header):
    """The date is that of the response, so it cannot show a second change within its second."""
    for version in ("one", "two"):
        value = version if header == "ETag" else time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime())
        site.content, site.headers = f"{version}\n".encode(), {header: value} if header else {}
        assert lines(f"{site.url}/a.txt") == [version]


@pytest.mark.parametrize("headers", [{"ETag": '"1"'}, {"Last-Modified": LONG_AGO}])
def test_an_unchanged_file_is_not_fetched_again(site, headers, caplog):
    site.headers = headers
    with caplog.at_level("INFO", "nmt_jax"):
        assert lines(f"{site.url}/a.txt") == lines(f"{site.url}/a.txt") == ["one"]
    assert caplog.text.count("Downloading") == 1


def test_one_job_asks_once_and_reads_one_version(site):
    with downloads.same_versions():
        first = lines(f"{site.url}/a.txt")
        site.content = b"two\n"
        assert lines(f"{site.url}/a.txt") == first
    assert len(site.requests) == 1


def test_the_copy_serves_in_an_outage_with_a_warning_but_not_for_a_file_that_is_gone(site, caplog):
    lines(url := f"{site.url}/a.txt")
    site.status = 503
    assert lines(url) == ["one"]
    assert "the copy that was downloaded on" in caplog.text
    site.status = 404
    with pytest.raises(UserError, match=r"Could not download.*404"):
        lines(url)


@pytest.mark.parametrize(
    ("status", "headers", "kind"), [(404, {}, UserError), (503, {}, Outage), (200, {"Content-Length": 99}, Outage)]
)
def test_a_failed_download_is_not_kept(site, status, headers, kind):
    site.status, site.headers = status, headers
    for _ in range(2):
        with pytest.raises(UserError, match="Could not download") as caught:
            lines(f"{site.url}/a.txt")
        assert caught.type is kind


def test_a_changed_corpus_is_prepared_again(site, tmp_path, cli):
    for pairs in (PAIRS[:100], PAIRS[100:200]):
        site.content = tsv(pairs)
        cli("prepare", f"--train={site.url}/a.tsv", "--config.vocab.size=400", f"--output={tmp_path / 'data'}")
        assert cli("read", tmp_path / "data").out == cli("read", f"{site.url}/a.tsv").out


@pytest.mark.parametrize("command", ["prepare", pytest.param("train", marks=pytest.mark.full)])
def test_secrets_reach_the_server_and_nothing_that_is_stored_or_printed(site, tmp_path, cli, command):
    site.content = tsv([*PAIRS, ("dropped", "")])
    url = site.url.replace("//", "//reader:SECRET%21@") + "/a.tsv?raw=true&token=SECRET"
    flags = [f"--train={url}", *helpers.flags_of({**helpers.TINY, "train.steps": 1, "train.metrics": "perplexity"})]
    output = f"--{'workdir' if command == 'train' else 'output'}={tmp_path / 'run'}"
    printed = [*cli(command, *flags, output), *cli("config", *flags), *cli("read", url)]
    assert site.requests[0] == ("/a.tsv?raw=true&token=SECRET", f"Basic {base64.b64encode(b'reader:SECRET!').decode()}")
    site.status = 403
    printed += cli("read", url, status=2)
    assert "raw=true&token=HIDDEN" in (tmp_path / "run" / "data.json").read_text()
    assert not [text for text in printed if "SECRET" in text]
    assert not [name for name, content in helpers.snapshot(tmp_path).items() if b"SECRET" in content]
    if command == "train":
        assert "goes on with its own copy" in helpers.process("train", output).err


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("https://a.org/a.tsv?raw=true", "https://a.org/a.tsv?raw=true"),
        ("https://a.org/@me/a.tsv", "https://a.org/@me/a.tsv"),
        ("en:de:https://u:p@ss@b.org/a.tsv", "en:de:https://HIDDEN@b.org/a.tsv"),
        ("https://c.org/a.zip?sig=x%2F#a.en,a.de", "https://c.org/a.zip?sig=HIDDEN#a.en,a.de"),
        ("https://d.org/a?c2VjcmV0==", "https://d.org/a?HIDDEN"),
        ("https://e.org/get?id=1,https://e.org/get?id=2", "https://e.org/get?id=HIDDEN,https://e.org/get?id=HIDDEN2"),
    ],
)
def test_public_names(text, public):
    assert url_secrets.redact(text) == url_secrets.redact(public) == public


def test_a_public_name_from_another_process_asks_for_the_whole_address():
    with pytest.raises(UserError, match="Give the whole address again"):
        lines("http://127.0.0.1:9/a.txt?key=HIDDEN")


def test_the_copy_of_a_corpus_is_private_and_announced(cache_root, tmp_path, cli):
    (cache_root / "prepared").mkdir(0o755, parents=True)
    (corpus := tmp_path / "a.tsv").write_bytes(tsv(PAIRS))
    assert f"copy of the corpus is kept in {cache_root}" in cli("config", f"--train={corpus}").err
    assert list(cache_root.glob("prepared/*/*/shards/*"))
    assert {stat.S_IMODE(section.stat().st_mode) for section in cache_root.iterdir()} == {0o700}


def test_with_a_limit_of_zero_no_text_stays(site, cache_root, monkeypatch, cli):
    monkeypatch.setenv("NMT_JAX_CACHE_GB", "0")
    site.content = tsv(PAIRS)
    cli("config", f"--train={site.url}/a.tsv")
    assert not any(helpers.snapshot(cache_root).values())
    assert len(site.requests) == 1


def test_the_idle_and_then_the_least_recently_used_are_removed_and_nothing_else(cache_root, monkeypatch):
    def entry(name, idle_days):
        (file := cache.cache_folder() / name).write_bytes(b"x" * 1000)
        os.utime(file, (time.time() - idle_days * 24 * 3600,) * 2)
        return file

    entries = [entry(f"downloads/{digit * 32}", days) for digit, days in zip("abcd", (31, 3, 2, 1), strict=True)]
    entries += [entry(f"compiled/jit_step-{'e' * 64}-cache", 4), entry("downloads/holiday.jpg", 400)]
    cache.prune()
    assert [file.exists() for file in entries] == [False, True, True, True, True, True]
    monkeypatch.setenv("NMT_JAX_CACHE_GB", "2.5e-6")
    with cache.lock_of(entries[1]):
        cache.prune()
    assert [file.exists() for file in entries] == [False, True, False, True, False, True]


@pytest.mark.parametrize("url", ["h/a.tsv?scope=a,b&token=SECRET", "me:SEC,RET@h/a.tsv", "h/a?name=a b&token=SECRET"])
def test_a_comma_or_a_space_does_not_expose_a_secret(url):
    public = url_secrets.redact(f"https://{url}")
    assert "SEC" not in public and "RET" not in public
    assert url_secrets.revealed(public) == f"https://{url}"
    assert url_secrets.redact(f"The first is at {public}:6.") == f"The first is at {public}:6."
