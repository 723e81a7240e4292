"""A Python config runs as a module, wherever it is stored."""

import json
import os

import pytest

from nmt_jax.config.loading import load_settings
from nmt_jax.errors import UserError
from tests import helpers
from tests.bucket import Bucket

CONFIG = """\ufefffrom __future__ import annotations
import dataclasses

@dataclasses.dataclass
class Size:
    width: int

def get_config(variant="48"):
    return {"model": {"width": Size(int(variant)).width}, "data": {"prefix": __file__}}

if __name__ == "__main__":
    raise SystemExit("It is not run as a script.")
"""


def test_a_config_has_what_a_module_has_and_its_errors_name_their_line(tmp_path):
    file = tmp_path / "c.py"
    file.write_text(CONFIG, "utf-8")
    assert load_settings(f"{file}:64") == {"model.width": 64, "data.prefix": str(file)}
    with pytest.raises(UserError, match=r"c\.py, line 9: ValueError"):
        load_settings(f"{file}:wide")


def test_a_misspelt_key_gets_one_line(tmp_path):
    file = tmp_path / "c.py"
    file.write_text("import nmt_jax\ndef get_config():\n    nmt_jax.default_config().model.widht = 1")
    with pytest.raises(
        UserError, match=r"line 3: there is no config key widht in that section\. Did you mean width\?$"
    ):
        load_settings(str(file))


@pytest.mark.full
def test_a_config_is_read_from_a_bucket():
    with Bucket() as bucket:
        bucket.objects["configs/c.py"] = CONFIG.replace(', "data": {"prefix": __file__}', "").encode()
        bucket.generations["configs/c.py"] = 1
        environment = {**os.environ, **bucket.environment()}
        printed = helpers.process("config", "--config=gs://bucket/configs/c.py:64", env=environment).out
        refusal = helpers.process("config", "--config=gs://bucket/configs/c.py:wide", env=environment, status=2).err
        bucket.shutdown()
    assert json.loads(printed)["model"]["width"] == 64
    assert "gs://bucket/configs/c.py, line 9: ValueError" in refusal
