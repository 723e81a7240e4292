"""An int8 export computes the same on every processor."""

import json
import os
import sys

import numpy as np
import pytest
from etils import epath
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nmt_jax.checkpoints import quantization
from nmt_jax.checkpoints.load import with_dtype
from nmt_jax.exporters import ctranslate2_spec, write_export
from nmt_jax.exporters.ctranslate2_int8 import quantize_rows
from nmt_jax.inference import load
from tests import helpers
from tests.exporters import random_models

MATRICES = arrays.arrays(np.float32, arrays.array_shapes(min_dims=2, max_dims=2), elements=st.floats(-99, 99, width=32))


def can_saturate(matrix):
    """Whether inputs of 0 to 255 can take two neighbouring products beyond 16 bits."""
    matrix = matrix.astype(int)
    one_sign = np.stack([matrix.clip(min=0), -matrix.clip(max=0)])
    return bool((255 * (one_sign[..., 1:] + one_sign[..., :-1]) > np.iinfo(np.int16).max).any())


@given(MATRICES)
def test_rows_are_rounded_to_the_nearest_level_and_cannot_saturate(matrix):
    rounded, scales = quantize_rows(matrix)
    assert not can_saturate(rounded)
    assert np.abs(rounded - matrix * scales[:, None]).max() <= 0.5
    in_use = np.abs(matrix).max(axis=1) > 1e-9
    assert (np.abs(rounded[in_use]).max(axis=1) >= 63).all()


@pytest.mark.parametrize("stored", quantization.DTYPES)
def test_no_matrix_of_an_export_can_saturate(stored):
    model = random_models.model()
    model = with_dtype(model, stored)
    variables = ctranslate2_spec.build(model, "int8").variables()
    tables_and_matrices = [value for name, value in variables.items() if name.endswith("/weight")]
    matrices = [value.numpy() for value in tables_and_matrices if not isinstance(value, str)]  # A name is an alias.
    assert len(matrices) == len(tables_and_matrices) - 2  # The tied table serves three times, and is stored once.
    assert all(matrix.dtype == np.int8 and not can_saturate(matrix) for matrix in matrices)


FIRST_TOKEN_SCORES = """
import json, sys
sys.modules["torch"] = sys.modules["transformers"] = None  # They are optional, and slow to import.
import ctranslate2
tokens = json.load(open(f"{sys.argv[1]}/shared_vocabulary.json", encoding="utf-8"))
translator = ctranslate2.Translator(sys.argv[1], intra_threads=1)
results = translator.score_batch([tokens[5:6]] * len(tokens), [[token] for token in tokens])
print([result.log_probs[0] for result in results])
"""


def test_plain_ctranslate2_multiplies_exactly_without_vnni(tmp_path):
    """With a last norm of scale 0, the logits are one known product, of the projection and that norm's bias."""
    model = random_models.model(norm="layer", biases=True, tied_output=False)
    model.weights["decoder.norm.scale"][:] = 0
    write_export(model, epath.Path(tmp_path / "exported"), "ctranslate2", "int8")
    decoder = ctranslate2_spec.build(model, "int8").decoder
    inputs, projection = decoder.layer_norm.beta.numpy(), decoder.projection
    input_scale = 127 / np.abs(inputs).max()
    logits = projection.weight.numpy() @ np.rint(inputs * input_scale) / projection.weight_scale.numpy() / input_scale

    environment = {**os.environ, "CT2_USE_MKL": "0", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    command = [sys.executable, "-c", FIRST_TOKEN_SCORES]
    scores = json.loads(helpers.process(tmp_path / "exported", command=command, env=environment).out)
    np.testing.assert_allclose(scores, logits - np.logaddexp.reduce(logits), atol=1e-4)


def test_a_model_stored_in_int8_is_exported_in_int8_and_scores_alike(tmp_path):
    model = random_models.model()
    stored = with_dtype(model, "int8")
    pairs = random_models.pairs(model.vocab, 20)
    scores = {}
    for dtype in (None, "float32"):
        folder = tmp_path / str(dtype)
        write_export(stored, epath.Path(folder), "ctranslate2", dtype)
        scores[dtype] = load.load_model(str(folder)).backend.score(*pairs)
    assert json.loads((tmp_path / "None/ctranslate2.json").read_bytes())["dtype"] == "int8"
    np.testing.assert_allclose(scores[None], scores["float32"], rtol=0.03)
