"""What every backend promises. Each one in `nmt_jax.inference.backends` joins by itself."""

import dataclasses
import math

import pytest

from nmt_jax import Request, Translator, UserError
from nmt_jax.inference.backends.base import (
    EncodedRequest,
    EncodedTerm,
    Feature,
    Sampling,
    SearchOptions,
    encoded_requests,
)
from nmt_jax.inference.load import load_model
from tests import helpers

PAIRS = list(helpers.pairs(3, seed=7))
OPTIONS = SearchOptions(beam=2, length_penalty=1.0)


@pytest.fixture(scope="module")
def loaded(model, backend_class):
    loaded = load_model(str(model))
    assert type(loaded.backend) is backend_class
    return loaded


@pytest.fixture(scope="module")
def requests(loaded):
    return encoded_requests(loaded.vocab.encode([source for source, _ in PAIRS]))


def target_ids(loaded, text):
    """Returns the ids of a target text, without EOS."""
    return loaded.vocab.encode([text], "target")[0][:-1]


def test_results_keep_their_order_and_depend_on_no_other_request(loaded, requests):
    together = [hypotheses[0].ids for hypotheses in loaded.backend.search(requests, OPTIONS)]
    assert list(map(loaded.vocab.decode, together)) == [target for _, target in PAIRS]
    assert [loaded.backend.search([request], OPTIONS)[0][0].ids for request in requests] == together
    assert loaded.backend.search([], OPTIONS) == loaded.backend.score([], []) == []


def test_a_tokens_score_does_not_depend_on_those_after_it(loaded, requests):
    ((best,),) = loaded.backend.search(requests[:1], OPTIONS)
    targets = [[*ids, loaded.vocab.special.eos] for ids in (best.ids, best.ids[:2])]
    whole, cut = loaded.backend.token_scores(requests[:1] * 2, targets)
    assert (len(whole), len(cut)) == tuple(map(len, targets))
    assert cut[:2] == pytest.approx(whole[:2], abs=1e-3)
    assert cut[2] < whole[2]


def test_hypotheses_are_distinct_ranked_and_scored_as_score_does(loaded, requests):
    (hypotheses,) = loaded.backend.search(requests[:1], dataclasses.replace(OPTIONS, n_best=2))
    assert hypotheses[0].ids != hypotheses[1].ids
    assert hypotheses[0].score >= hypotheses[1].score
    targets = [[*hypothesis.ids, loaded.vocab.special.eos] for hypothesis in hypotheses]
    totals = loaded.backend.score(requests[:1] * 2, targets)
    searched_totals = [hypothesis.score * len(ids) for hypothesis, ids in zip(hypotheses, targets, strict=True)]
    # A search may share the probability of masked tokens among the rest, as CTranslate2's does.
    assert all(
        total - 1e-4 <= searched <= total + 0.02 for total, searched in zip(totals, searched_totals, strict=True)
    )
    assert sum(map(math.exp, totals)) <= 1


def forces_a_prefix(loaded, request):
    prefix = target_ids(loaded, "El lobo")
    ((best,),) = loaded.backend.search([dataclasses.replace(request, prefix=prefix, prefix_ends_word=True)], OPTIONS)
    return loaded.vocab.decode(best.ids).startswith("El lobo ")


def writes_a_term(loaded, request):
    with_term = dataclasses.replace(request, terms=[EncodedTerm(target_ids(loaded, "El lobo"))], term_penalty=7)
    (free,), (constrained,) = loaded.backend.search([request, with_term], OPTIONS)
    return loaded.vocab.decode(free.ids).startswith("El gato") and "El lobo" in loaded.vocab.decode(constrained.ids)


def samples_by_seed(loaded, request):
    options = SearchOptions(1, 1.0, sampling=Sampling(5.0, 0, 1.0))
    seeded = [dataclasses.replace(request, seed=(seed, 1, 0)) for seed in (1, 2, 1)]
    first, second, again = (hypotheses[0].ids for hypotheses in loaded.backend.search(seeded, options))
    return first == again != second


def aligns_each_token(loaded, request):
    target = [*target_ids(loaded, "El gato"), loaded.vocab.special.eos]
    ((attention, _),) = loaded.backend.align([request], [target])
    return attention[: len(target), : len(request.source)].sum(1) == pytest.approx(1, abs=1e-3)


PROBES = {
    Feature.PREFIX: forces_a_prefix,
    Feature.TERMS: writes_a_term,
    Feature.SAMPLING: samples_by_seed,
    Feature.ALIGNMENT: aligns_each_token,
}


@pytest.mark.parametrize("feature", PROBES, ids=lambda feature: feature.name)
def test_a_feature_works_if_it_is_declared_and_is_refused_if_not(loaded, feature):
    request = EncodedRequest(loaded.vocab.encode(["The cat sees the dog."])[0])
    if feature in loaded.backend.features:
        assert PROBES[feature](loaded, request)
    else:
        with pytest.raises(UserError, match=f"does not support {feature.value}"):
            PROBES[feature](loaded, request)


def test_every_backend_reports_the_same_issues(model):
    texts = ["The cat sees the dog.", "The cat sees 7 the dog.", "The cat sees %s the dog.", "The cat sees the dog."]
    requests = [Request(number, text) for number, text in enumerate(texts, 1)]
    requests[3] = dataclasses.replace(requests[3], terms=(("dog", "perro"),))
    translator = Translator(model, max_tokens=20)
    results = translator.stream(requests, translator.options(beam=2, as_is=True))
    kinds = [[issue.kind for issue in translations[0].issues] for _, translations in results]
    assert kinds == [[], ["number"], ["placeholder"], []]
    ((stopped,),) = Translator(model, max_tokens=2).n_best(texts[:1], 1, beam=1)
    assert [issue.kind for issue in stopped.issues] == ["length_limit"]
