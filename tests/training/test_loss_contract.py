"""What the train step relies on in every registered loss, and the shipped example from end to end."""

import jax
import numpy as np
import optax
import pytest

from nmt_jax import Loss, Translator, UserError
from nmt_jax.config.loading import load_settings
from nmt_jax.models.ops import DropoutRng
from nmt_jax.training.loss import LOSSES
from tests import helpers
from tests.training.test_step import BATCHES, CONFIG, network

load_settings("custom_loss")
WITHOUT_DROPOUT = CONFIG.updated({"model.dropout": 0.0})


@pytest.mark.parametrize("name", list(LOSSES))
def test_a_loss_adds_up_over_rows_and_counts_only_masked_tokens(name):
    loss, net = LOSSES[name](WITHOUT_DROPOUT), network(WITHOUT_DROPOUT)

    @jax.jit
    def sums(batch):
        model = net.bind(net.initial_weights(0))
        logits = model.output(model.features(batch))
        reference = optax.softmax_cross_entropy_with_integer_labels(logits, batch.target.tokens)
        return loss(model, batch, DropoutRng(0)), reference.sum(where=batch.loss_mask)

    batch = BATCHES.for_step(0)
    whole, cross_entropy = sums(batch)
    np.testing.assert_allclose([whole.cross_entropy, whole.tokens], [cross_entropy, batch.loss_mask.sum()], rtol=1e-4)
    in_first_row = np.arange(len(batch.loss_mask))[:, None] == 0
    parts = [sums(batch._replace(loss_mask=batch.loss_mask & rows))[0] for rows in (in_first_row, ~in_first_row)]
    np.testing.assert_allclose(np.sum(parts, axis=0), whole, rtol=1e-4)


def test_a_loss_that_takes_a_mean_is_refused():
    class Mean(Loss):
        def token_losses(self, logits, batch):
            return logits.mean()

    def apply(batch):
        net = network(CONFIG)
        return Mean(CONFIG)(net.bind(net.initial_weights(0)), batch, DropoutRng(0))

    with pytest.raises(UserError, match="Take no sum or mean"):
        jax.eval_shape(apply, BATCHES.for_step(0))


@pytest.mark.full
def test_the_example_loss_trains_sharded_resumes_and_its_model_needs_no_config(cli, task, tmp_path):
    flags = [*helpers.task_flags(task), f"--workdir={tmp_path}"]
    cli("train", "--config=custom_loss", *flags, "--config.mesh.fsdp=2", "--config.train.steps=20")
    assert "no loss named focal" in helpers.process("train", *flags, "--config.train.steps=300", status=2).err
    assert "train.loss was 'focal'" in cli("train", *flags, "--config.train.loss=cross_entropy", status=2).err
    cli("train", "--config=custom_loss", *flags, "--config.train.steps=300")
    last = helpers.metrics(tmp_path)[-1]
    assert last["dev/bleu"] > 80
    assert 0 < last["train/objective"] < last["train/loss"]
    sentence = "The cat sees the dog."
    translated = helpers.process("translate", f"--model={tmp_path}", text=sentence).out
    assert translated.splitlines() == Translator(tmp_path).translate([sentence])
