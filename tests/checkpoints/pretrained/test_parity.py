"""An imported model gives what the installed `transformers` gives."""

import functools
import gzip
from pathlib import Path

import numpy as np
import pytest
import sacrebleu

from nmt_jax import Translator
from nmt_jax.checkpoints.load import open_model, with_direction
from nmt_jax.inference import load
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests, length_limit
from nmt_jax.records import Direction
from tests import helpers
from tests.checkpoints.pretrained import handmade, published
from tests.checkpoints.pretrained.test_references import packed_logits

pytestmark = pytest.mark.full
torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

SHARED = Path(__file__).parents[4] / "shared" / "data"
T5_PREFIX = "translate English to German: "
SOURCES, TARGETS = map(list, zip(*helpers.pairs(12, seed=5), strict=True))


def shared_lines(pattern):
    if not (files := sorted(SHARED.glob(pattern))):
        pytest.skip(f"{SHARED / pattern} is not there.")
    contents = (gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes() for file in files)
    return [line.rstrip("\r") for content in contents for line in content.decode().split("\n")[:-1]]


@functools.cache
def from_hub(name):
    try:
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    return model.eval(), transformers.AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def their_logits(model, tokenizer, sources, targets):
    pairs = zip(sources, targets, strict=True)
    return np.concatenate([model(**tokenizer(s, text_target=t, return_tensors="pt")).logits[0] for s, t in pairs])


def generate(model, tokenizer, sources, **options):
    batches = (sources[start : start + 25] for start in range(0, len(sources), 25))
    inputs = (tokenizer(batch, return_tensors="pt", padding=True) for batch in batches)
    return [row for batch in inputs for row in model.generate(**batch, do_sample=False, **options).tolist()]


@pytest.fixture(scope="module", params=published.FAMILIES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model, tokenizer = published.build(request.param, folder)
    sources = [published.SOURCE_PREFIXES.get(request.param, "") + source for source in SOURCES]
    return f"hf:{folder}", Direction(*published.DIRECTIONS[request.param]), model, tokenizer, sources


def test_logits_of_each_family(family):
    name, direction, model, tokenizer, sources = family
    ours = with_direction(open_model(name), direction)
    long = " ".join(TARGETS)  # Its distances reach the last bucket of a relative bias.
    expected = their_logits(model, tokenizer, [*sources[:3], sources[0] + " " + long], [*TARGETS[:3], long])
    logits = packed_logits(ours, [*SOURCES[:3], SOURCES[0] + " " + long], [*TARGETS[:3], long])
    np.testing.assert_allclose(logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("tokenizer_file", ["spiece.model", "tokenizer.json"])
def test_logits_of_madlad(tokenizer_file, tmp_path):
    handmade.write_madlad(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    if tokenizer_file == "tokenizer.json":
        handmade.write_tokenizer_json(tmp_path)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path).eval()
    ours = with_direction(open_model(f"hf:{tmp_path}"), Direction("en", "es"))
    expected = their_logits(model, tokenizer, [f"<2es> {source}" for source in SOURCES[:3]], TARGETS[:3])
    np.testing.assert_allclose(packed_logits(ours, SOURCES[:3], TARGETS[:3]), expected, atol=1e-4, rtol=0)


def test_greedy_search_of_each_family(family):
    name, direction, model, tokenizer, sources = family
    ours = load.load_model(name, direction=direction)
    source_ids, special = ours.vocab.encode(SOURCES), ours.vocab.special
    results = ours.backend.search(encoded_requests(source_ids), SearchOptions(1, 1.0))
    for source, ids, (best,) in zip(sources, source_ids, results, strict=True):
        options = {"max_new_tokens": length_limit(len(ids), ours.config.decode) - 1, "num_beams": 1}
        options |= {"min_new_tokens": 1 + len(special.forced_prefix), "suppress_tokens": [tokenizer.pad_token_id]}
        forced = tokenizer(text_target="").input_ids[:-1]
        (expected,) = generate(model, tokenizer, [source], **options, forced_bos_token_id=(*forced, None)[0])
        assert list(best.ids) == [index for index in expected[1:] if index != special.eos]


@pytest.mark.parametrize("family", ["t5", "marian", "m2m100", "nllb"])
def test_token_ids_of_each_family_on_news(family, tmp_path):
    lines = shared_lines("ntrex/*.gz") + shared_lines("wmt/newstest2014.[de][en]")
    _, tokenizer = published.build(family, tmp_path, list(zip(lines[:-1:7], lines[1::7], strict=False)), size=6000)
    vocab = open_model(f"hf:{tmp_path}").vocab.for_direction(Direction("en", "es"))
    assert vocab.encode(lines) == tokenizer(lines).input_ids
    assert vocab.encode(lines, "target") == tokenizer(text_target=lines).input_ids


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_token_ids_and_logits_of_published_models(name):
    model, tokenizer = from_hub(name)
    ours = with_direction(open_model(f"hf:{name}"), Direction("en", "de"))
    sources, targets = shared_lines("wmt/newstest2014.en"), shared_lines("wmt/newstest2014.de")
    lines = sources + targets + shared_lines("ntrex/*.gz")
    assert ours.vocab.encode(lines) == tokenizer([T5_PREFIX + line for line in lines]).input_ids
    assert ours.vocab.encode(lines, "target") == tokenizer(lines).input_ids
    expected = their_logits(model, tokenizer, [T5_PREFIX + line for line in sources[:4]], targets[:4])
    # Logits reach -88, where the order in which XLA sums the last product alone moves one by 1e-4.
    np.testing.assert_allclose(packed_logits(ours, sources[:4], targets[:4]), expected, atol=1e-4, rtol=5e-7)


@pytest.mark.parametrize("beam", [1, 4])
def test_t5_small_translates_news_alike(beam):
    model, tokenizer = from_hub("google-t5/t5-small")
    sources, targets = shared_lines("wmt/newstest2014.en")[:100], shared_lines("wmt/newstest2014.de")[:100]
    ids = generate(model, tokenizer, [T5_PREFIX + line for line in sources], num_beams=beam, max_new_tokens=256)
    theirs = tokenizer.batch_decode(ids, skip_special_tokens=True)
    ours = Translator("hf:google-t5/t5-small", prefix=T5_PREFIX).translate(sources, beam=beam, as_is=True)
    same = sum(map(str.__eq__, ours, theirs))
    our_bleu, their_bleu = (sacrebleu.corpus_bleu(lines, [targets]).score for lines in (ours, theirs))
    print(f"Beam {beam}: {same} of 100 alike, BLEU {our_bleu:.2f} beside {their_bleu:.2f}.")
    assert same >= 98 or beam > 1
    assert our_bleu >= their_bleu - 0.3
