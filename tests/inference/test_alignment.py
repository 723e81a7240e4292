"""From attention to the places of tags and the links of words, where white space does not tell the words."""

import numpy as np
import pytest

from nmt_jax.inference.alignment import PlainWords, character_origins
from nmt_jax.inference.backends.base import TokenAlignment
from nmt_jax.inference.tag_projection import TagProjector
from nmt_jax.vocab.subwords import train_subwords

WORDS = {"I": "我", "like": "喜欢", "Tom": "汤姆", "very much": "很"}
ENGLISH, CHINESE = "I like Tom very much.", "我很喜欢汤姆。"


def word_of_each_token(vocab, text, words):
    ids = vocab.encode([text])[0]
    ends = [len(vocab.decode(ids[: index + 1])) for index in range(len(ids) - 1)]
    inside = [[0 < end - text.index(word) <= len(word) for word in words] for end in ends]
    return ids, np.array([*inside, [False] * len(words)], float)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_a_tag_finds_its_word_in_a_script_with_no_spaces(is_reversed):
    vocab, order = train_subwords([*WORDS, *WORDS.values(), "。", "."] * 5, 300), -1 if is_reversed else 1
    (source, source_words), (target, target_words) = [(ENGLISH, list(WORDS)), (CHINESE, list(WORDS.values()))][::order]
    source_ids, in_source = word_of_each_token(vocab, source, source_words)
    target_ids, in_target = word_of_each_token(vocab, target, target_words)
    attention = in_target @ in_source.T
    attention[:, len(source_ids) - 2] += 0.1  # A token of no word attends to the full stop.
    origins = character_origins(vocab, (source, target), (source_ids, target_ids), TokenAlignment(attention, {}))
    projector = TagProjector(source, target, [(0, 0)], (), origins=origins)
    for word, translation in zip(source_words, target_words, strict=True):
        start, end = projector.words(source.index(word), source.index(word) + len(word))
        assert target[start:end].strip(" .。") == translation


def test_links_count_the_words_of_tags_and_placeholders_which_the_model_does_not_see():
    source, target = PlainWords('%s has <a href="x">two dogs</a>'), PlainWords('<a href="x">Zwei Hunde</a> hat %s')
    assert (source.text, target.text) == ("has two dogs", "Zwei Hunde hat")
    assert source.links_to(target, ((1, 0), (2, 1), (0, 2))) == ((0, 4), (1, 3), (2, 0), (3, 1), (4, 2))
