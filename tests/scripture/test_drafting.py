"""Which verses a model reads whole, and which go through the stages of translation."""

from types import SimpleNamespace

from nmt_jax.inference.request import Translation
from nmt_jax.records import Issue
from nmt_jax.scripture.drafting import Drafter


class LoopingTranslator:
    """Says how it has read each verse. It loops on one about a loop, if it reads it as it is."""

    can_align = False
    config = SimpleNamespace(data=SimpleNamespace(max_length=5))
    tokenizer = SimpleNamespace(
        encode=lambda texts, side="": [text.split() for text in texts], special=SimpleNamespace(forced_prefix=())
    )

    def options(self, as_is, **_):
        return as_is

    def stream_batches(self, batches, as_is, name):
        for batch in batches:
            yield [(request, [self._translate(request.text, as_is)]) for request in batch]

    def _translate(self, text, as_is):
        issues = (Issue("repetition", ""),) if as_is and "loop" in text else ()
        return Translation("whole" if as_is else "split", 0.0, issues=issues)


def test_a_verse_is_read_as_it_is_unless_it_is_too_long_or_loops():
    expected = {"and he went,": "whole", "a b c d e f": "split", "a loop": "split"}
    drafts = Drafter(LoopingTranslator(), ["a verse"]).draft_texts(dict.fromkeys(expected, "A verse"), None)
    assert {text: draft.text for text, draft in drafts.items()} == expected


def test_a_word_in_capitals_is_read_as_the_model_has_seen_it():
    translator = LoopingTranslator()
    translator._translate = lambda text, as_is: Translation(text, 0.0)
    drafts = Drafter(translator, ["the Lord said I AM"]).draft_texts({"LORD, I AM YAH": "A verse"}, None)
    assert drafts["LORD, I AM YAH"].text == "Lord, I AM YAH"
