"""Opening and decoding files."""

import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.errors import UserError
from nmt_jax.io import reading


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(3)

    def seekable(self):
        return False


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n\0\ufeff")).map(lambda s: s.rstrip("\r"))))
def test_lines_do_not_depend_on_how_the_bytes_arrive(lines):
    content = "".join(f"{line}\n" for line in lines).encode()
    assert list(reading.decode_lines(Trickle(content), "pipe")) == lines


def test_a_zip_with_an_unsupported_compression_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", "one")
        archive.getinfo("a.txt").compress_type = 9  # Deflate64.
    with pytest.raises(UserError, match="unsupported compression"):
        list(reading.read_lines(str(tmp_path / "a.zip")))
