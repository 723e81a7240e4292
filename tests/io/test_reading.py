import functools
import http.server
import io
import tarfile
import threading
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.errors import UserError
from nmt_jax.io import reading


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/cut.txt":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Length", "100")
        self.end_headers()
        return self.wfile.write(b"only a part\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_members_of_archives_are_downloaded_once(site, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("in/a.txt", "one\ntwo\n")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as archive:
        archive.add(__file__, "in/a.txt")
    assert next(reading.read_lines(f"{site}/a.tgz#in/a.txt")) == "import functools"
    assert list(reading.read_lines(f"{site}/a.zip#in/a.txt")) == ["one", "two"]
    (tmp_path / "a.zip").unlink()
    assert list(reading.read_lines(f"{site}/a.zip#in/a.txt")) == ["one", "two"]


@pytest.mark.parametrize("name", ["missing.txt", "cut.txt"])
def test_a_failed_download_is_not_kept(site, name):
    for _ in range(2):
        with pytest.raises(UserError, match="Could not download"):
            list(reading.read_lines(f"{site}/{name}"))


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(3)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0\ufeff")).map(lambda s: s.rstrip("\r"))))
def test_lines_do_not_depend_on_how_the_bytes_arrive(lines):
    content = "".join(f"{line}\n" for line in lines).encode()
    assert list(reading.decode_lines(Trickle(content), "pipe")) == lines
