"""Lines are decoded the same however their bytes arrive."""

import io

from hypothesis import given
from hypothesis import strategies as st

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
