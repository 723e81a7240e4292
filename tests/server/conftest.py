import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import pytest

from tests import helpers


class Server:
    """`nmt-jax serve` in a process of its own, on a free port of loopback."""

    def __init__(self, folder, *flags, environment=None):
        self.log_file = folder / "server.log"
        with self.log_file.open("wb") as log:
            command = [*helpers.COMMAND, "serve", "--port=0", *map(str, flags)]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
        helpers.wait_until(lambda: "Ready at" in self.log, [self.process])
        self.url = re.search(r"Ready at (\S+)/", self.log)[1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self.log_file.read_text()

    def call(self, path, body=None, headers=None, **query):
        """Returns the status and the body, parsed if it is JSON. A dict is sent as JSON."""
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = {"Content-Type": "application/json", **(headers or {})} if isinstance(body, dict) else headers or {}
        request = urllib.request.Request(f"{self.url}{path}?{urllib.parse.urlencode(query)}", data, headers)
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            content = response.read()
            return response.status, json.loads(content) if "json" in response.headers["Content-Type"] else content

    def translate(self, text, **options):
        status, body = self.call("/translate", {"q": text, "source": "en", "target": "es", **options})
        assert status == 200, body
        return body


@pytest.fixture(scope="session")
def export(trained, tmp_path_factory):
    """A CTranslate2 export of the trained model. A server of one starts at once."""
    import nmt_jax

    return nmt_jax.export(trained, tmp_path_factory.mktemp("served") / "animals", format="ctranslate2")


@pytest.fixture(scope="session")
def start_server():
    return Server
