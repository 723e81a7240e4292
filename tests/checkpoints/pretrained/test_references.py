"""Each imported family gives the token ids and logits that `transformers` gave. This needs neither it nor PyTorch."""

import tarfile

import jax
import numpy as np
import pytest

from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.load import network_of, open_model, with_direction
from nmt_jax.data.tokens import Sequences
from nmt_jax.records import Batch, Direction
from tests.checkpoints.pretrained import references


def packed_logits(model, sources, targets):
    """Returns the logits of all the targets' tokens, with the pairs packed into one row."""
    sides = {"source": model.vocab.encode(sources), "target": model.vocab.encode(targets, "target")}
    order, count = np.arange(len(sources)), np.array([len(sources)])
    batch = Batch({side: Sequences.of(ids).in_rows(order, count, sum(map(len, ids))) for side, ids in sides.items()})
    weights = {name: np.asarray(weight) for name, weight in model.weights.items()}
    return jax.jit(lambda weights: network_of(model).bind(weights).logits(batch)[0])(weights)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("references")
    with tarfile.open(references.ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("family", references.DIRECTIONS)
def test_token_ids_and_logits_are_those_of_transformers(models, family):
    expected = np.load(models / family / "expected.npz")
    model = with_direction(open_model(f"hf:{models / family}"), Direction(*references.DIRECTIONS[family]))
    np.testing.assert_array_equal(np.concatenate(model.vocab.encode(references.SOURCES)), expected["source_ids"])
    np.testing.assert_array_equal(
        np.concatenate(model.vocab.encode(references.TARGETS, "target")), expected["target_ids"]
    )
    logits = packed_logits(model, references.SOURCES, references.TARGETS)
    np.testing.assert_allclose(logits[:: references.STRIDE], expected["logits"], atol=1e-4, rtol=0)


def test_every_model_type_has_a_reference(models, language_models):
    recorded = {
        pretrained.Repository(f"hf:{folder}").config["model_type"]
        for folder in (*models.iterdir(), *language_models.iterdir())
    }
    assert recorded == pretrained.READERS.keys()
