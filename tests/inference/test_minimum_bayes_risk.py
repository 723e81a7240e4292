import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax import Request, Translator, UserError
from nmt_jax.inference.minimum_bayes_risk import consensus, pairwise_chrf


def chrf_table(texts):
    return np.array([[sacrebleu.sentence_chrf(one, [other]).score for other in texts] for one in texts])


@given(st.lists(st.text("ab é猫", max_size=12), min_size=1, max_size=5))
def test_the_choice_has_the_highest_mean_of_sacrebleus_chrf(texts):
    expected = chrf_table(texts)
    np.testing.assert_allclose(100 * pairwise_chrf(texts), expected, atol=1e-3)
    assert expected[consensus(texts)].sum() == pytest.approx(expected.sum(1).max(), abs=1e-3)


def test_each_sentence_gets_the_consensus_of_its_own_samples(trained):
    translator, line = Translator(trained), "The old wolf hears the small bird."
    (samples,) = translator.sample([line], 12, temperature=1.6)
    texts = [sample.text for sample in samples]
    ((_, (chosen,)),) = translator.stream([Request(1, line)], translator.options(mbr=12, temperature=1.6, as_is=True))
    assert len(set(texts)) > 2
    assert chosen.text == texts[chrf_table(texts).sum(1).argmax()]
    assert translator.translate([f"{line} The cat sees the dog."], mbr=12) == [
        "El lobo viejo oye el pájaro pequeño. El gato ve el perro."
    ]
    with pytest.raises(UserError, match="no beam"):
        translator.translate([line], mbr=4, beam=2)


def test_a_score_may_be_divided_by_its_targets_tokens(trained):
    translator, pair = Translator(trained), (["The cat sees the dog."], ["El gato ve el lobo."])
    tokens = len(translator.tokenizer.encode(pair[1], "target")[0])
    assert translator.score(*pair, per_token=True) == pytest.approx([translator.score(*pair)[0] / tokens])
