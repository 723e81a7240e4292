"""The normalise stage: rewrites a sentence as the model's training text would have it, and undoes that afterwards."""

import dataclasses
from typing import NamedTuple

from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Translation
from nmt_jax.records import SOURCE
from nmt_jax.text import placeholders
from nmt_jax.text.characters import CharacterNormaliser
from nmt_jax.vocab.imported import ImportedVocabulary


class Normalised(NamedTuple):
    """A sentence as the model is to read it, with what `Normaliser.restore` needs to undo the edit."""

    request: Request
    original: str


class Normaliser:
    """Normalises sentences for one model, in one direction. Threads may share it."""

    def __init__(self, model: LoadedModel) -> None:
        if model.profile:
            self._characters = CharacterNormaliser.from_profile(model.profile.source)
        else:
            tokens = model.vocab.tokenizer_spec().tokens_by_side[SOURCE]
            is_native = not isinstance(model.vocab, ImportedVocabulary)
            self._characters = CharacterNormaliser.from_subwords(tokens, shows_spelling=is_native)

    def clean(self, text: str) -> str:
        """Returns `text` with only its characters normalised."""
        collapsed, spans = placeholders.collapse(self._characters.unescape_words(text))
        return placeholders.expand([self._characters.normalise(collapsed)], spans)[0]

    def normalise(self, sentence: Request) -> Normalised:
        """Returns the sentence that the model is to read. One with further streams or a prefix is left alone."""
        text = self.clean(sentence.text) if sentence.is_plain else sentence.text
        return Normalised(
            sentence if text == sentence.text else dataclasses.replace(sentence, text=text), sentence.text
        )

    def restore(self, normalised: Normalised, translation: Translation) -> Translation:
        """Returns the translation of the original sentence. It keeps its alignment only if that still holds."""
        if len(normalised.request.text.split()) != len(normalised.original.split()):
            return translation.with_text(translation.text)
        return translation
