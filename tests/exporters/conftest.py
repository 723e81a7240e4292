import sys

import pytest


@pytest.fixture(autouse=True, scope="module")
def ctranslate2_without_torch():
    """Its specifications import PyTorch if they can, which takes seconds."""
    with pytest.MonkeyPatch.context() as patch:
        if "torch" not in sys.modules:
            patch.setitem(sys.modules, "torch", None)
        import ctranslate2.specs  # noqa: F401
