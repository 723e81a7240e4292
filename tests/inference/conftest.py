import importlib
import pkgutil

import pytest

from nmt_jax.inference import backends
from nmt_jax.inference.backends.base import Backend
from nmt_jax.main import main

for info in pkgutil.iter_modules(backends.__path__):
    importlib.import_module(f"{backends.__name__}.{info.name}")


@pytest.fixture(scope="session", params=Backend.__subclasses__(), ids=lambda backend: backend.export_format)
def backend_class(request):
    """Each backend in `nmt_jax.inference.backends`."""
    return request.param


@pytest.fixture(scope="session")
def model(backend_class, trained, tmp_path_factory):
    """The folder of the trained model, in the format that `backend_class` runs."""
    folder = tmp_path_factory.mktemp("export")
    flags = f"--model={trained}", f"--output={folder}", f"--format={backend_class.export_format}", "--dtype=float32"
    assert main(["export", *flags]) == 0
    return folder
