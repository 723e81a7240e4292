"""The normalise stage: rewrites a sentence as the model's training text would have it, and undoes that afterwards.

It normalises characters, truecases, corrects typos and adapts the end mark. The translation then gets the case and
the end mark of the original. Neither step alters a span of `verbatim.find`.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request, Term, Translation
from nmt_jax.records import SOURCE, TARGET, Issue
from nmt_jax.text import casing, end_marks, placeholders, verbatim
from nmt_jax.text.characters import CharacterNormaliser
from nmt_jax.text.end_marks import EndMarkAdapter
from nmt_jax.text.lexicon import Lexicon, ProfileLexicon, SubwordLexicon
from nmt_jax.text.placeholders import Span
from nmt_jax.text.profile import WORD, SideProfile
from nmt_jax.text.spelling import SpellingCorrector
from nmt_jax.text.truecasing import Case, Truecaser
from nmt_jax.vocab import Vocabulary

_MAX_LABEL_WORDS = 3  # As in the phrases that augmentation adds to the training text.
_USUAL_CAPITAL_STARTS = 0.95  # If this share of the training lines starts with a capital, the model depends on it.
_NOTHING_WRITTEN = Issue("untranslated", "the model wrote nothing for a sentence, so it is copied.")


class Edits(NamedTuple):
    """What has to be done to the translation of a normalised sentence."""

    case: Case = Case.SENTENCE  # Of the original.
    capital_start: bool | None = None  # Whether the original starts with a capital, if the model read otherwise.
    names: Collection[str] = ()  # Words whose capital is their own, should one of them start the translation.
    spellings: Mapping[str, str] = {}  # How the original has each recased word that the model may copy.
    end_marks: str | None = None  # As `end_marks.Adapted.carried`.
    escapes: Mapping[str, str] = {}  # How the original escapes each kind of quote, as XML and Android's strings do.


class Normalised(NamedTuple):
    """A sentence as the model is to read it, with what `Normaliser.restore` needs to undo the edit."""

    request: Request
    original: str
    edits: Edits | None = None
    issues: tuple[Issue, ...] = ()


class Normaliser:
    """Normalises sentences for one model, in one direction. Threads may share it."""

    def __init__(self, model: LoadedModel) -> None:
        profile, vocab, data = model.profile, model.vocab, model.config.data
        is_pretrained = vocab.is_pretrained
        self._source_lang, self._target_lang = data.source_lang, data.target_lang
        self._knows_phrases = profile is not None and profile.knows_phrases
        # A pretrained model knows far more than the text on which it was fine-tuned, which is all that a profile has.
        source, target = (profile.source, profile.target) if profile and not is_pretrained else (None, None)
        if source:
            self._characters = CharacterNormaliser.from_profile(source)
        else:
            tokens = vocab.tokenizer_spec().pieces_by_side[SOURCE]
            self._characters = CharacterNormaliser.from_subwords(tokens, shows_spelling=not is_pretrained)
        self._lexicon = _make_lexicon(source, data.source_lang, vocab, SOURCE)
        target_lexicon = _make_lexicon(target, data.target_lang, vocab, TARGET)
        self._corrector = None
        if isinstance(self._lexicon, ProfileLexicon) and self._lexicon.side.has_all_words:
            self._corrector = SpellingCorrector(self._lexicon)
        self._truecaser, self._target_truecaser = Truecaser(self._lexicon), Truecaser(target_lexicon)
        self._end_marks = EndMarkAdapter(source, data.source_lang, reads_fragments=is_pretrained)

    def clean(self, text: str) -> str:
        """Returns `text` with only its characters normalised."""
        collapsed, spans = verbatim.collapse(self._characters.unescape_words(text))
        return placeholders.expand([self._characters.normalise(collapsed)], spans)[0]

    def normalise(self, sentence: Request) -> Normalised:
        """Returns the sentence that the model is to read. One with further streams or a prefix is left alone."""
        if not sentence.is_plain:
            return Normalised(sentence, sentence.text)
        unescaped, escapes = self._characters.unescape_quotes(sentence.text)
        unescaped = self._characters.unescape_words(unescaped)
        collapsed, spans = verbatim.collapse(unescaped)
        text, edits, issues = self._characters.normalise(collapsed), None, tuple[Issue, ...]()
        if any(map(str.isalpha, text)):
            text, edits, issues = self._rewrite(text, sentence.terms)
        if escapes:
            edits = (edits or Edits())._replace(escapes=escapes)
        text = placeholders.expand([text], spans)[0]
        if text != unescaped and not (text.strip() and _has_same_spans(unescaped, text, spans)):
            return Normalised(sentence, sentence.text)
        request = sentence if text == sentence.text else dataclasses.replace(sentence, text=text)
        return Normalised(request, sentence.text, edits, issues)

    def restore(self, normalised: Normalised, translation: Translation) -> Translation:
        """Returns the translation of the original sentence. It keeps its alignment only if that still holds."""
        if normalised.request.text == normalised.original and not normalised.edits:
            return translation
        text = translation.text
        if normalised.edits:
            collapsed, spans = verbatim.collapse(text)
            escapes = {ord(quote): escaped for quote, escaped in normalised.edits.escapes.items()}
            text = placeholders.expand([self._apply(normalised.edits, collapsed).translate(escapes)], spans)[0]
        issues = (*translation.issues, *normalised.issues)
        if not text.strip():  # The model wrote no more than the end mark that it was lent.
            text, issues = normalised.original, (*issues, _NOTHING_WRITTEN)
        restored = dataclasses.replace(translation, text=text, issues=issues)
        pairs = (normalised.original, normalised.request.text), (translation.text, text)
        keeps_words = all(len(before.split()) == len(after.split()) for before, after in pairs)
        return restored if keeps_words else restored.with_text(text)

    def _rewrite(self, text: str, terms: Sequence[Term]) -> tuple[str, Edits | None, tuple[Issue, ...]]:
        """Truecases a sentence, corrects its typos, and gives it the start and the end that the model expects."""
        case, first, typos = self._truecaser.case_of(text), casing.first_word(text), list[tuple[str, str]]()
        term_words = [word for source, _ in terms for word in WORD.findall(source)]
        spelt_right = set(map(str.lower, term_words))
        if self._corrector and case is Case.LOWER:  # First, or a typo would be taken for a name.
            text, typos = self._corrector.correct(text, spelt_right)
        truecased = self._truecaser.truecase(text, case, keep=set(filter(casing.is_in_capitals, term_words)))
        spellings = self._spellings(text, truecased, case)
        if self._corrector and case is not Case.LOWER:
            truecased, typos = self._corrector.correct(truecased, spelt_right)

        is_label = self._is_label(truecased)
        is_phrase = is_label and self._knows_phrases
        text = self._with_expected_start(truecased, is_label)
        capital_start, names = None, tuple[str, ...]()
        if first and first[0][0].istitle() and (is_phrase or text != truecased):
            capital_start = True
        elif first and first[0].islower() and (is_phrase or self._expects_capital) and casing.has_case(first[0]):
            capital_start = False
            target_words = [word for _, target in terms for word in WORD.findall(target)]
            names = (*filter(self._is_name, WORD.findall(truecased)), *target_words)
        marks = None
        if not any(text.lower().endswith(source.lower()) and not source[-1].isalnum() for source, _ in terms):
            text, marks = self._end_marks.adapt(text, bare=is_phrase)  # Else the mark is a term's, as in `Open...`.
        edits = Edits(case, capital_start, names, spellings, marks)
        return text, edits if edits != Edits() else None, _spelling_issues(typos)

    def _is_label(self, text: str) -> bool:
        """Returns whether a text is a word or a phrase, such as `red dog`, and no short sentence, as `She left` is."""
        length = len(text.split())
        if length > _MAX_LABEL_WORDS or end_marks.ends_as_sentence(text):
            return False
        first = casing.first_word(text)
        return length == 1 or not (first and self._lexicon.opens_sentences(first[0]))

    def _with_expected_start(self, text: str, is_label: bool) -> str:
        """Returns a truecased sentence whose first word is as the model expects to find it."""
        first = casing.first_word(text) if is_label else None
        # A label has no context from which the model could recover a word that a capital has broken up.
        if first and (self._knows_phrases or not self._lexicon.knows_with_capital(first[0])):
            is_seen = self._lexicon.usual_form(first[0]) is not None
            return self._truecaser.without_capital_start(text) if is_seen else text
        return casing.with_capital_start(text, self._source_lang) if self._expects_capital else text

    @property
    def _expects_capital(self) -> bool:
        return self._lexicon.capital_starts >= _USUAL_CAPITAL_STARTS

    def _is_name(self, word: str) -> bool:
        return len(word) > 2 and casing.is_capitalised(word) and not (self._lexicon.usual_form(word) or "").islower()

    def _spellings(self, original: str, truecased: str, case: Case) -> dict[str, str]:
        """Returns the original of each shouted word, and of each unseen one that was taken for a name."""
        if original == truecased or case in (Case.CAPITALS, Case.TITLE):
            return {}
        words = WORD.findall(original)
        pairs, written = zip(WORD.findall(truecased), words, strict=False), set(words)
        return {
            new: old
            for new, old in pairs
            if new not in written and len(new) > 2 and (case is Case.SENTENCE or self._lexicon.usual_form(old) is None)
        }

    def _apply(self, edits: Edits, text: str) -> str:
        """Gives a translation, whose verbatim spans are collapsed, the end mark and the case of the original."""
        if edits.end_marks is not None:
            text = end_marks.with_end_marks(text, edits.end_marks, self._target_lang)
        if edits.case is Case.CAPITALS:
            return casing.upper(text, self._target_lang)
        if edits.capital_start:
            text = casing.with_capital_start(text, self._target_lang)
        elif edits.capital_start is not None:
            text = self._target_truecaser.without_capital_start(text, edits.names)
        if edits.spellings:
            text = WORD.sub(lambda word: edits.spellings.get(word[0], word[0]), text)
        return casing.title_case(text, self._target_lang) if edits.case is Case.TITLE else text


def _has_same_spans(original: str, edited: str, spans: Sequence[Span]) -> bool:
    """Returns whether an edit has hidden none of the verbatim `spans`, and made no placeholder, as of `＜b＞`."""
    if spans and not {span.text for span in spans} <= {span.text for span in verbatim.find(edited)}:
        return False
    return len(placeholders.find(edited)) <= len(placeholders.find(original))


def _make_lexicon(counts: SideProfile | None, language: str, vocab: Vocabulary, side: str) -> Lexicon:
    encode = functools.partial(_encode_words, vocab, side)
    by_subwords = SubwordLexicon(encode, language, reads_capitals=vocab.is_pretrained)
    return ProfileLexicon(counts, language, by_subwords) if counts else by_subwords


def _encode_words(vocab: Vocabulary, side: str, words: Sequence[str]) -> list[list[int] | None]:
    """Returns the ids of each word, with no prefix or EOS, or None if the vocabulary cannot spell it."""
    return [None if vocab.special.unknown in ids else ids for ids in vocab.encode_bare(words, side)]


def _spelling_issues(typos: Sequence[tuple[str, str]]) -> tuple[Issue, ...]:
    if not typos:
        return ()
    readings = ", and ".join(f"{typo!r} was read as {correction!r}" for typo, correction in typos)
    return (Issue("spelling", f"{readings}, for the model has never seen it spelt so."),)
