"""GNU gettext's programs, as independent references. A test that calls one skips where it is not installed."""

import shutil
import struct
import subprocess

import pytest


def run(program, *arguments, content=b""):
    if not shutil.which(program):
        pytest.skip(f"{program}, of GNU gettext, is not installed.")
    return subprocess.run([program, *map(str, arguments)], input=content, capture_output=True, check=False)


def assert_compiles(content):
    """With fuzzy entries too, as they will be once a reviewer has accepted them."""
    result = run("msgfmt", "--check", "--use-fuzzy", "-o", "-", "-", content=content)
    assert result.returncode == 0, result.stderr.decode(errors="replace") + content.decode(errors="replace")


def compiled(content):
    """The messages of the MO file that msgfmt makes, as bytes, or None if it refuses `content`."""
    result = run("msgfmt", "--endianness=little", "-o", "-", "-", content=content)
    if result.returncode:
        return None
    mo = result.stdout

    def string(table, index):
        length, offset = struct.unpack_from("<2I", mo, table + 8 * index)
        return mo[offset : offset + length]

    count, sources, translations = struct.unpack_from("<3I", mo, 8) if mo else (0, 0, 0)
    return {string(sources, index): string(translations, index) for index in range(count)}
