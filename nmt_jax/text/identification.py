"""Language identification, with py3langid.

Its model is slow to load, so that happens on first use. Code on the path of every sentence should ask only when it has
a cheaper reason for suspicion. The functions are safe in threads.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from nmt_jax.text import languages

_MAX_CHARACTERS = 1000  # More than this changes no verdict.
_MIN_LETTERS = 12  # Bytes of letters, so that a few Chinese characters count as a few words do.
_MIN_PROBABILITY = 0.5  # Among all of the identifier's languages.
_MIN_ODDS = 100.0  # Against the other language.
_loading = threading.Lock()


def identify(text: str) -> str:
    """Returns the code of the likeliest language of `text`, however unsure the identifier is."""
    return str(_identifier().classify(text)[0])


def identify_with_probability(text: str) -> tuple[str, float]:
    """Returns the code of the likeliest language of `text`, and its probability among those that are known."""
    label, probability = _identifier().classify(text[:_MAX_CHARACTERS])
    return str(label), float(probability)


def likeliest(text: str, candidates: Sequence[str]) -> tuple[str, float]:
    """Returns the likeliest of some languages for `text`, and its probability among all.

    Those that the identifier does not know share the probability of all languages that are no candidates.
    """
    probabilities = dict(_identifier().rank(text[:_MAX_CHARACTERS]))
    labels = {code: _label(code) for code in candidates}
    rest = 1 - sum(probabilities[label] for label in set(labels.values()) if label)
    scores = {code: float(probabilities[label] if label else max(0, rest)) for code, label in labels.items()}
    return max(scores.items(), key=lambda item: item[1])


def knows(language: str) -> bool:
    """Returns whether the identifier knows a language, however its code is spelled."""
    return bool(_label(language))


def is_surely_in(text: str, language: str, *, rather_than: str, or_third: bool = True) -> bool:
    """Returns whether the identifier knows both languages, and is sure that `text` is in the first.

    It is never sure of a few letters, nor between two forms of one language, such as `pt` and `pt-BR`. A caller
    who has ruled out any third language turns off `or_third`, and then only the odds between the two count.
    """
    text = text[:_MAX_CHARACTERS]
    if len("".join(filter(str.isalpha, text)).encode()) < _MIN_LETTERS or not languages.differ(language, rather_than):
        return False
    label, other_label = _label(language), _label(rather_than)
    if not (label and other_label) or label == other_label:
        return False
    probabilities = dict(_identifier().rank(text))
    is_likely = probabilities[label] > max(_MIN_PROBABILITY if or_third else 0, _MIN_ODDS * probabilities[other_label])
    return is_likely and languages.is_in_script_of(text, language)


@functools.lru_cache(maxsize=1024)
def _label(language: str) -> str:
    """Returns the identifier's name for a language, or "" if it has none."""
    if not languages.primary(language):
        return ""
    return languages.offered_for(language, list(dict.fromkeys(_identifier().nb_classes))) or ""


def _identifier() -> Any:
    with _loading:
        return _load()


@functools.cache
def _load() -> Any:
    """Returns an identifier of our own, since other code in the process may restrict py3langid's global one."""
    from py3langid import langid

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
