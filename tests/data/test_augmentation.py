import collections
import dataclasses
import random
import re

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from nmt_jax import tasks
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.loading import load_settings, settings_from_values, to_record
from nmt_jax.config.schema import Config
from nmt_jax.data import alignment
from nmt_jax.data.augmentation.edits import EDITS
from nmt_jax.data.augmentation.phrases import align_pairs
from nmt_jax.data.augmentation.variants import Variants, make_variants
from nmt_jax.data.dataset import Dataset
from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.text_sample import TextSample
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Direction
from nmt_jax.training import run_setup
from nmt_jax.training.config_layers import user_layers
from nmt_jax.vocab.subwords import train_subwords
from nmt_jax.vocab.words import train_words
from tests import helpers

# English, Spanish, Russian and Chinese.
NOUNS = [
    ("horse", "caballo", "лошадь", "马"),
    ("garden", "jardín", "сад", "花园"),
    ("window", "ventana", "окно", "窗户"),
    ("teacher", "maestro", "учитель", "老师"),
    ("bridge", "puente", "мост", "桥"),
    ("letter", "carta", "письмо", "信"),
]
VERBS = [
    ("finds", "halla", "находит", "找到"),
    ("wants", "quiere", "хочет", "想要"),
    ("draws", "dibuja", "рисует", "画"),
]
NAMES = [("Tom", "Tom", "Том", "汤姆"), ("Anna", "Anna", "Анна", "安娜"), ("Boris", "Boris", "Борис", "鲍里斯")]
AND = ("and", "y", "и", "和")
LANGUAGES = {"es": 1, "ru": 2, "zh": 3}


def sentences(language, count=600):
    rng, column = random.Random(0), LANGUAGES[language]
    for _ in range(count):
        first, second = rng.sample(NOUNS, 2)
        words = [rng.choice(NAMES), rng.choice(VERBS), first, *([AND, second] if rng.random() < 0.5 else [])]
        target = [word[column] for word in words]
        yield (
            " ".join(word[0] for word in words) + ".",
            "".join(target) + "。" if column == 3 else " ".join(target) + ".",
        )


def dictionary(language):
    return {entry[0]: entry[LANGUAGES[language]] for entry in (*NOUNS, *VERBS, *NAMES, AND)}


def sample_of(pairs, vocab=None):
    vocab = vocab or train_subwords([text for pair in pairs for text in pair], 420)
    # One long pair leaves the variants room to grow.
    pairs = [*pairs, ("%s " * 30, "%s " * 30)]
    sides = {
        side: Sequences.of(vocab.encode(texts, side))
        for side, texts in zip(SIDES, zip(*pairs, strict=True), strict=True)
    }
    return TextSample(sides, vocab, (), np.empty(0))


def texts_by_edit(sample, variants):
    by_edit = collections.defaultdict(list)
    for edit, *sides in zip(variants.edits, *(variants.pairs[side] for side in SIDES), strict=True):
        by_edit[list(EDITS)[edit]].append(tuple(map(sample.vocab.decode, sides, SIDES)))
    return by_edit


@pytest.fixture(scope="module")
def pools():
    samples = {language: sample_of(list(sentences(language))) for language in LANGUAGES}
    return {language: (sample, make_variants(sample, [], Config())) for language, sample in samples.items()}


@pytest.fixture(scope="module")
def edited(pools):
    return {language: texts_by_edit(*pool) for language, pool in pools.items()}


def test_alignment_finds_words_that_have_moved():
    rng = np.random.default_rng(0)
    sources = [rng.choice(40, rng.integers(3, 8), replace=False).tolist() for _ in range(400)]
    orders = [rng.permutation(len(source)).tolist() for source in sources]
    targets = [[source[index] + 100 for index in order] for source, order in zip(sources, orders, strict=True)]
    links = alignment.align(Sequences.of(sources), Sequences.of(targets))
    assert (links.of_target == np.concatenate(orders)).mean() > 0.99
    assert (links.of_source == np.concatenate(list(map(np.argsort, orders)))).mean() > 0.99


def test_two_words_that_make_one_compound_are_one_phrase():
    names = ["Tom", "Anna", "Ben", "Eva"]
    things = {"tennis ball": "Tennisball", "cats": "Katzen", "water": "Wasser"}
    pairs = [(f"{name} wants {thing}", f"{name} will {things[thing]}") for name in names for thing in things] * 5
    assert [phrase[:2] for phrase in align_pairs(pairs, ())[0].phrases][-1] == ("tennis ball", "Tennisball")


@pytest.mark.parametrize("language", LANGUAGES)
def test_phrases_and_hints_are_true_translations(edited, language):
    words = dictionary(language)
    phrases = [(source, target) for source, target in edited[language]["phrases"] if source in words]
    assert len(phrases) > 100
    assert np.mean([words[source] == target for source, target in phrases]) > 0.95

    hints = [
        (*hint, target)
        for source, target in edited[language]["term_hints"]
        for hint in re.findall(r"(\w+)\[= (.*?)]", source)
    ]
    assert len(hints) > 100
    assert all(term in target for _, term, target in hints)
    assert np.mean([words[word] == term for word, term, _ in hints]) > 0.8  # The others are invented.


@pytest.mark.parametrize("language", LANGUAGES)
def test_markers_count_up_in_the_source_and_are_each_once_in_the_target(edited, language):
    assert len(edited[language]["markers"]) > 100
    for source, target in edited[language]["markers"]:
        numbers = re.findall(r"\{(\d)}", source)
        assert numbers == list(map(str, range(len(numbers)))) == sorted(re.findall(r"\{(\d)}", target)) != []


def test_typos_are_on_the_source_alone_and_spare_names(edited):
    sources, targets = map(set, zip(*sentences("es"), strict=True))
    typos = edited["es"]["typo"]
    assert all(target in targets and source.split()[0] == target.split()[0] for source, target in typos)
    assert np.mean([source not in sources for source, _ in typos]) > 0.8


def test_names_are_swapped_only_where_the_corpus_copies_them(edited):
    names = [(source.split()[0], target.split()[0]) for source, target in edited["es"]["names"]]
    assert all(source == target for source, target in names)
    assert len(set(names)) > 2 * len(NAMES)
    assert not edited["ru"]["names"]
    assert not edited["zh"]["names"]


def test_a_full_stop_leaves_both_sides(edited):
    for language in LANGUAGES:
        assert edited[language]["full_stop"]
        assert all(source[-1].isalpha() and target[-1].isalpha() for source, target in edited[language]["full_stop"])


def test_capitals_follow_the_target_language():
    sample = sample_of([(f"A city {number}.", f"Bir şehir {number}.") for number in range(600)])
    variants = make_variants(sample, [], Config().updated({"data.target_lang": "tr"}))
    shouted = [target for source, target in texts_by_edit(sample, variants)["case"] if source.isupper()]
    assert shouted
    assert all(target.startswith("BİR ŞEHİR") for target in shouted)


def test_the_pool_follows_from_the_seed(pools):
    sample, variants = pools["es"]
    again = Variants.from_arrays(make_variants(sample, [], Config()).to_arrays())
    assert texts_by_edit(sample, again) == texts_by_edit(sample, variants)
    assert texts_by_edit(sample, make_variants(sample, [], Config(seed=1))) != texts_by_edit(sample, variants)


def test_a_corpus_of_weight_zero_gives_no_variant():
    sample = sample_of([*sentences("ru", 200), *sentences("es", 200)])
    variants = make_variants(sample, [CorpusShare(200, 0), CorpusShare(201, 1)], Config())
    targets = " ".join(target for pairs in texts_by_edit(sample, variants).values() for _, target in pairs)
    assert "caballo" in targets
    assert not re.search("[а-я]", targets)


def test_each_direction_keeps_its_language_token():
    pairs = [*sentences("es", 200), *sentences("ru", 200)]
    vocab = train_subwords([text for pair in pairs for text in pair], 420)
    vocab = vocab.with_languages(Direction("en", "es"), Direction("en", "ru"))
    vocabs = [vocab.for_direction(Direction("en", code)) for code in ("es", "ru")]
    sides = {
        side: Sequences.of([vocabs[number // 200].encode([pair[index]], side)[0] for number, pair in enumerate(pairs)])
        for index, side in enumerate(SIDES)
    }
    sample = TextSample(sides, vocab, ["en:es", "en:ru"], np.repeat([0, 1], 200))
    variants = make_variants(sample, [], Config())
    tokens = collections.Counter(
        (ids[0] == vocabs[1].encode([""])[0][0], bool(re.search("(?i)[а-я]", vocab.decode(target))))
        for ids, target in zip(*(variants.pairs[side] for side in SIDES), strict=True)
        if not re.search(r"\{\d}", vocab.decode(target))
    )
    assert tokens.keys() == {(True, True), (False, False)}
    assert list(sample.profiles) == ["en:es", "en:ru"]


def test_a_model_is_not_given_what_its_vocabulary_cannot_spell_or_it_has_hardly_seen(pools):
    sample, variants = pools["es"]
    assert not variants.taught(sample.profiles[""], epochs=1).knows_markers
    assert variants.taught(sample.profiles[""], epochs=100).knows_markers
    assert not variants.taught(sample.profiles[""], epochs=40).knows_markers
    assert variants.taught(sample.profiles[""], epochs=40, is_pretrained=True).knows_markers

    pairs = [(source[:-1], target[:-1]) for source, target in sentences("es")]
    sample = sample_of(pairs, train_words((text for pair in pairs for text in pair), 100, 1))
    profile = make_variants(sample, [], Config()).taught(sample.profiles[""], epochs=100)
    assert (profile.knows_markers, profile.knows_term_hints, profile.knows_phrases) == (False, False, True)


def test_an_epoch_has_every_pair_and_other_variants_in_full_batches_of_the_same_shape(pools):
    sample, variants = pools["es"]
    plain = Dataset(sample.vocab, dict(sample.pairs), [], {}, [], [], {}, 0, [], {}, sample)
    config, task = Config().updated({"data.batch_tokens": 256}), tasks.get("translation")
    without = task.training_batches(plain, config)
    batches = task.training_batches(dataclasses.replace(plain, variants=variants), config)
    assert (batches.rows, batches.row_lengths) == (without.rows, without.row_lengths)
    assert batches.fill > without.fill - 0.03

    def sources_of_epoch(epoch):
        start, stop = (round(number * batches.steps_per_epoch) for number in (epoch, epoch + 1))
        streams = [batches.for_step(step).source for step in range(start, stop + 1)]
        return {
            sample.vocab.decode(tokens[segments == segment])
            for stream in streams
            for tokens, segments in zip(stream.tokens, stream.segments, strict=True)
            for segment in range(1, segments.max() + 1)
        }

    originals, first, later = {source for source, _ in sentences("es")}, sources_of_epoch(0), sources_of_epoch(2)
    assert originals <= first
    hinted = [{source for source in epoch if "[=" in source} for epoch in (first, later)]
    assert len(hinted[0]) > 10
    assert len(hinted[0] & hinted[1]) < len(hinted[0]) / 4


def test_it_is_off_for_the_paper_and_for_a_config_json_that_lacks_the_key():
    assert resolve(Layers(file=load_settings("wmt:base"))).data.augment
    assert not resolve(Layers(file=load_settings("wmt:paper"))).data.augment
    record = to_record(Config())
    assert settings_from_values(record)["data.augment"]
    del record["data"]["augment"]
    assert settings_from_values(record)["data.augment"] is False
    assert "data.augment" not in settings_from_values({"data": {"max_length": 9}})


def test_it_is_off_where_it_would_do_harm(task, tmp_path):
    def augments(corpus, **settings):
        flags = {**helpers.TINY, "data.train": (corpus,), **{f"data.{name}": value for name, value in settings.items()}}
        return run_setup.begin(user_layers(None, flags)).config.data.augment

    prose = helpers.corpus(task, "train")
    with_stream = f"{prose},source2={task / 'train.en'}"
    sums = helpers.write_lines(tmp_path / "sums.tsv", [f"{n} + 1\t= {n + 1} ." for n in range(200)])
    assert augments(prose)
    assert not augments(prose, augment=False)
    assert not augments(prose, shuffle=False)
    assert not augments(with_stream)
    assert not augments(str(sums), columns=("1", "2"))
    with pytest.raises(UserError, match="source2 out of step"):
        augments(with_stream, augment=True)


def test_a_guide_is_the_target_of_another_pair_that_is_close(pools):
    sample, unguided = pools["es"]
    variants = make_variants(sample, [], Config().updated({"data.guide_rate": 0.3}))
    target_of = dict(sentences("es"))
    source_of = {target: source for source, target in target_of.items()}
    decoded = (map(sample.vocab.decode, variants.pairs[side]) for side in SIDES)
    guided = [(*source.split(" || "), target) for source, target in zip(*decoded, strict=True) if " || " in source]
    for source, guide, target in guided:
        assert target == target_of[source] != guide
        assert Levenshtein.normalized_similarity(*(text[:-1].split() for text in (source, source_of[guide]))) >= 0.5
    assert variants.per_epoch * len(guided) / len(variants.edits) == pytest.approx(0.3 * 600, rel=0.02)
    assert variants.taught(sample.profiles[""], epochs=10).knows_guides
    assert not variants.taught(sample.profiles[""], epochs=1).knows_guides
    assert not unguided.taught(sample.profiles[""], epochs=100).knows_guides
