"""The retry policy, on a scripted model that translates word by word and garbles what it has not seen."""

import dataclasses
import re
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt_jax import Request, Translator
from nmt_jax.inference.backends.base import Hypothesis, SearchOptions, TokenAlignment
from nmt_jax.inference.memory import TranslationMemory
from nmt_jax.inference.pipeline import Pipeline, TranslateOptions
from nmt_jax.records import TARGET, Example
from nmt_jax.text import profile as profiles

LEXICON = {"the": "el", "cat": "gato", "dog": "perro", "sees": "ve", "and": "y", "monday": "lunes", "on": "en"}
COPIED = re.compile(r"Tom|Ann|30|25|500")


def corpus_profile(spell=str):
    """Returns the profile of a corpus whose targets `spell` each name."""
    names = ["Tom"] * 60 + ["Ann"] * 40 + [f"Na{letter}o" for letter in "bcdfghjklmnp"]
    sources = [f"The cat sees {name} and the dog on Monday 30." for name in names]
    targets = [f"El gato ve {spell(name)} y el perro en lunes 30." for name in names]
    alphabet = [" ".join(string.ascii_letters + string.digits)] * 60
    return profiles.measure(sources + alphabet, targets + alphabet, is_all_text=True)


def word_by_word(source, _):
    def translate(match):
        word = match[0]
        return word if COPIED.fullmatch(word) else LEXICON.get(word.lower(), "eso")

    text = re.sub(r"[^\s.,]+", translate, source)
    return text[:1].upper() + text[1:]


class ScriptedBackend:
    """Writes `write(source, options)`, is less sure of each `eso`, and attends to the word at the same position."""

    features = frozenset()

    def __init__(self, model, write):
        self.model, self.write, self.sources, self.calls = model, write, [], 0

    def search(self, requests, options):
        self.calls += 1
        results = []
        for request in requests:
            self.sources.append(self.model.vocab.decode(request.source[:-1], "source"))
            text = self.write(self.sources[-1], options)
            ids = self.model.vocab.encode([text], TARGET)[0][:-1]
            results.append([Hypothesis(ids, (-1 - 5 * text.lower().count("eso")) / (len(ids) + 1))])
        return results

    def attend(self, requests, targets, batch_size):
        vocab, word_indices = self.model.vocab, self.model.annotator.word_indices
        for request, target in zip(requests, targets, strict=True):
            source_words = word_indices(vocab.decode(request.source[:-1], "source"), request.source, "source")
            target_words = word_indices(vocab.decode(target[:-1]), target, TARGET)
            yield TokenAlignment(np.equal.outer(target_words, source_words).astype(float), {})


@pytest.fixture(scope="module")
def scripted(trained):
    """Returns a function that makes a function from lines to translations, and its backend."""
    real = Translator(trained, max_tokens=500)._model
    data = dataclasses.replace(real.config.data, source_lang="en", target_lang="es", max_length=400)
    usual_profile = corpus_profile()

    def make(write=word_by_word, profile=usual_profile, memory=None, placeholders=False, **learnt):
        by_direction = {"": dataclasses.replace(profile, **learnt)} if profile else {}
        config = dataclasses.replace(real.config, data=dataclasses.replace(data, placeholders=placeholders))
        model = dataclasses.replace(real, config=config, profiles=by_direction)
        backend = ScriptedBackend(model, write)
        pipeline = Pipeline(dataclasses.replace(model, backend=backend), memory=memory)

        def translate(*lines, terms=(), as_is=False):
            requests = [Request(number, line, terms=terms) for number, line in enumerate(lines)]
            options = TranslateOptions(SearchOptions(2, 1.0), as_is=as_is)
            return [translations[0] for translations in pipeline.translate(requests, options)]

        return translate, backend

    return make


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("The cat sees Giuseppe.", "El gato ve Giuseppe."),
        ("Amara van Okonkwo sees Tom and Dvořák.", "Amara van Okonkwo ve Tom y Dvořák."),
        ("The cat sees £41 and 1,234.50.", "El gato ve £41 y 1,234.50."),
        ("The cat sees the dog (£41).", "El gato ve el perro (£41)."),
        ("The cat 🐱 sees the dog 👩🏽‍💻.", "El gato 🐱 ve el perro 👩🏽‍💻."),
        ("The **cat** sees [the dog](https://a.org/b).", "El **gato** ve [el perro](https://a.org/b)."),
        ("The cat sees the _dog_, and the cat.", "El gato ve el _perro_, y el gato."),
        ("The cat sees `ls -l` and my_file.txt.", "El gato ve `ls -l` y my_file.txt."),
        ("The cat sees 東京 and привет мир.", "El gato ve 東京 y привет мир."),
        ("The cat sees <the dog> and <%s>.", "El gato ve <el perro> y <%s>."),
        ("The cat & the dog.", "El gato & el perro."),
        ("The cat sees Globex Co. Asia.", "El gato ve Globex Co. Asia."),
        ("The cat sees AT&T.", "El gato ve AT&T."),
        ("The cat sees 16GB and 1.85m.", "El gato ve 16GB y 1.85m."),
    ],
)
def test_what_the_model_garbles_comes_through_in_its_place(scripted, source, expected):
    translate, _ = scripted()
    assert translate(source)[0].text == expected
    assert translate(source, as_is=True)[0].text != expected


def test_each_amount_keeps_its_own_currency_sign(scripted):
    def drops_a_sign(source, options):
        return word_by_word(source.replace("$25", "25").replace("$500", "500"), options)

    source = corpus_profile().source
    translate, _ = scripted(
        drops_a_sign, source=dataclasses.replace(source, characters={**source.characters, "$": 900})
    )
    assert translate("The cat sees $25 and $41.")[0].text == "El gato ve $25 y $41."


def test_clean_text_is_searched_once_and_retries_go_together(scripted):
    translate, backend = scripted()
    clean = ["The cat sees Tom on Monday.", "Ann sees the dog 30."]
    assert [result.text for result in translate(*clean)] == ["El gato ve Tom en lunes.", "Ann ve el perro 30."]
    assert (backend.sources, backend.calls) == (clean, 1)
    translate(*(f"The cat sees {thing}." for thing in ("Giuseppe", "Kwabena", "the dog", "41")))
    assert (len(backend.sources), backend.calls) == (2 + 4 + 3, 1 + 2)


def test_names_are_left_to_a_model_whose_corpus_transliterates_them(scripted):
    translate, backend = scripted(profile=corpus_profile(lambda name: "Том"))
    assert translate("The cat sees Giuseppe.")[0].text == "El gato ve eso."
    assert backend.calls == 1


@pytest.mark.parametrize("profile", [None, profiles.after_fine_tuning(None, corpus_profile())], ids=["none", "partial"])
def test_with_no_whole_profile_a_name_is_kept_only_if_the_model_is_unsure_of_its_own_word(scripted, profile):
    translate, _ = scripted(profile=profile)
    texts = [result.text for result in translate("The cat sees Giuseppe.", "The cat sees the dog on Monday.")]
    assert texts == ["El gato ve Giuseppe.", "El gato ve el perro en lunes."]


def test_a_model_that_knows_markers_gets_them_for_words_but_not_around_words(scripted):
    translate, backend = scripted(lambda source, _: source.replace("sees", "ve"), knows_markers=True)
    assert translate("Tom **sees** my_file.txt.")[0].text == "Tom **ve** my_file.txt."
    assert backend.sources == ["Tom sees {0}."]


@pytest.mark.parametrize("knows_markers", [False, True])
@pytest.mark.parametrize("sign", ["&", "&amp;"])
def test_an_ampersand_is_read_as_the_conjunction(scripted, sign, knows_markers):
    translate, backend = scripted(knows_markers=knows_markers)
    assert translate(f"Tom and the cat {sign} the dog.")[0].text == f"Tom y el gato {sign} el perro."
    assert backend.sources == ["Tom and the cat and the dog."]


def test_a_placeholder_with_a_genitive_gets_a_name_before_a_marker(scripted):
    translate, backend = scripted(lambda *_: "El gato de Tom.", knows_markers=True)
    assert translate("%s's cat.")[0].text == "El gato de %s."
    assert backend.sources == ["Tom's cat."]


def test_an_unseen_name_is_read_as_a_well_known_one_even_by_a_model_that_knows_markers(scripted):
    translate, backend = scripted(knows_markers=True)
    assert translate("The cat sees Giuseppe.")[0].text == "El gato ve Giuseppe."
    assert backend.sources == ["The cat sees Giuseppe.", "The cat sees Tom."]


def test_no_pair_of_marks_is_left_empty_while_there_are_words(scripted):
    translate, _ = scripted(lambda *_: "Uno dos tres.")
    text = translate("The cat and the dog and the **cat** _sees_ ~~the~~ dog.")[0].text
    assert text == "**Uno** _dos_ ~~tres~~."


def test_a_foreign_word_that_is_no_noun_is_read_around(scripted):
    translate, _ = scripted(lambda source, options: word_by_word(source.replace("The Tom", "The Tom ?"), options))
    assert translate("The привет cat sees the dog.")[0].text == "El привет gato ve el perro."


def test_a_name_that_is_put_back_at_the_start_takes_the_capital(scripted):
    translate, _ = scripted(lambda *_: "Ve el perro.")
    assert translate("Giuseppe sees the dog.")[0].text == "Giuseppe ve el perro."


def test_a_loop_is_decoded_again_with_no_repeats(scripted):
    translate, _ = scripted(lambda _, options: "El gato ve." if options.no_repeat_ngram else "El gato gato gato gato.")
    (result,) = translate("The cat sees.")
    assert (result.text, result.issues) == ("El gato ve.", ())
    assert translate("The cat sees.", as_is=True)[0].text == "El gato gato gato gato."


def test_a_loop_that_stays_is_collapsed_and_reported_unless_the_source_repeats(scripted):
    translate, _ = scripted(lambda *_: "El gato gato gato gato.")
    collapsed, repeated = translate("The cat 🐱.", "The cat cat cat cat.")
    assert (collapsed.text, [issue.kind for issue in collapsed.issues]) == ("El gato 🐱.", ["repetition"])
    assert repeated.text == "El gato gato gato gato."


def test_only_a_missing_term_is_hinted_and_then_masked_if_the_model_ignores_that(scripted):
    def ignore_hints(source, options):
        return word_by_word(re.sub(r"\[= \w+]", "", source), options)

    translate, backend = scripted(ignore_hints, knows_term_hints=True)
    terms = ("cat", "gato"), ("dog", "lobo")
    assert translate("The cat sees the dog.", terms=terms)[0].text == "El gato ve el lobo."
    assert backend.sources[:2] == ["The cat sees the dog.", "The cat sees the dog[= lobo]."]
    assert all(source.startswith("The cat sees the ") and "dog" not in source for source in backend.sources[2:])


def test_a_plural_matches_its_term_and_goes_to_the_model_unless_it_is_listed_too(scripted):
    translate, backend = scripted(
        lambda source, _: "Lobos" if "[= lobo]" in source else "Perros", knows_term_hints=True
    )
    assert translate("Big dogs", terms=(("big dog", "lobo"),))[0].text == "Lobos"
    assert translate("Dogs", terms=(("dog", "lobo"), ("dogs", "Manada")))[0].text == "Manada"
    assert backend.calls == 2


def test_a_hinted_term_may_come_out_inflected(scripted):
    translate, backend = scripted(
        lambda source, _: "Ve lobos." if "[= lobo]" in source else "Ve perros.", knows_term_hints=True
    )
    (result,) = translate("Tom sees dogs.", terms=(("dogs", "lobo"), ("Tom", "Ve")))
    assert (result.text, result.issues, backend.calls) == ("Ve lobos.", (), 2)


def test_text_that_looks_like_a_hint_stays_text(scripted):
    translate, backend = scripted(knows_term_hints=True)
    assert translate("The cat [= dog] sees.")[0].text == "El gato [= perro] ve."
    assert not any("[=" in source for source in backend.sources)


def test_a_term_outranks_a_name_and_an_identifier(scripted):
    translate, _ = scripted()
    (result,) = translate("Giuseppe sees the iPhone.", terms=(("Giuseppe", "José"), ("iPhone", "móvil")))
    assert result.text == "José ve el móvil."


SPANS = ["Giuseppe", "😀", "£41", "77", "`a b`", "a_b", "東京", "%s", "https://a.org", "@ann", "→", "<br/>"]
WRITERS = {
    "garbles": word_by_word,
    "says nothing": lambda *_: "",
    "loops": lambda source, _: f"{source} " * 3,
    "reverses": lambda source, _: " ".join(source.split()[::-1]),
    "invents": lambda *_: "Tom {0} y 30 } %d.",
    "writes Chinese": lambda *_: "你好，世界。",
}


@pytest.mark.parametrize("knows_markers", [False, True])
@pytest.mark.parametrize("writer", WRITERS)
@given(words=st.lists(st.sampled_from([*SPANS, "dog", "**cat**", "[dog](a)"]), max_size=6, unique=True))
@settings(deadline=None, derandomize=True, max_examples=25)
def test_every_span_comes_out_whatever_the_model_writes(scripted, writer, knows_markers, words):
    translate, _ = scripted(WRITERS[writer], knows_markers=knows_markers)
    (result,) = translate(f"The cat sees {' '.join(words)}.")
    assert all(word in result.text for word in words if word in SPANS)
    assert result.text.count("**") == 2 * words.count("**cat**")
    assert result.text.count("](a)") == words.count("[dog](a)")


def memory_of(*pairs):
    return TranslationMemory([[Example({"source": source, "target": target}, "a.po", 1) for source, target in pairs]])


def before_the_guide(source, options):
    return word_by_word(source.partition(" || ")[0], options)


def test_each_sentence_is_followed_by_the_target_of_its_own_close_match(scripted):
    memory = memory_of(("The cat sees the dog on Monday.", "El gato ve el perro el lunes."))
    translate, backend = scripted(before_the_guide, memory=memory, knows_guides=True)
    (result,) = translate("The dog sees the dog on Monday. Tom sees Ann.")
    assert sorted(backend.sources) == [
        "The dog sees the dog on Monday. || El gato ve el perro el lunes.",
        "Tom sees Ann.",
    ]
    assert (result.text, result.issues) == ("El perro ve el perro en lunes. Tom ve Ann.", ())
    assert result.match.similarity == pytest.approx(6 / 7)


def test_a_guide_has_the_markers_that_the_model_knows(scripted):
    memory = memory_of(("The cat sees %(name)s and the dog.", "El gato ve %(name)s y el perro."))
    translate, backend = scripted(before_the_guide, memory=memory, knows_guides=True, knows_markers=True)
    translate("The cat sees {who} and the cat.")
    assert backend.sources[0] == "The cat sees {0} and the cat. || El gato ve {0} y el perro."


@pytest.mark.parametrize(("knows_guides", "target"), [(False, "El gato ve."), (True, "El gato ve el perro. " * 100)])
def test_no_guide_goes_to_a_model_that_has_not_learnt_them_or_has_no_room(scripted, knows_guides, target):
    translate, backend = scripted(memory=memory_of(("The cat sees the dog.", target)), knows_guides=knows_guides)
    (result,) = translate("The cat sees the cat.")
    assert (backend.sources, result.match.target) == (["The cat sees the cat."], target)


MONDAY = "The cat sees the dog on Monday.", "El minino contempla el perro los lunes."


@pytest.mark.parametrize(
    ("match", "source", "expected"),
    [
        (MONDAY, "The cat sees the cat on Monday.", "El minino contempla el gato en lunes."),
        (MONDAY, "The dog sees the dog on Monday.", "El perro ve el perro los lunes."),
        (MONDAY, "The Cat sees the Dog on Monday", "El minino contempla el perro los lunes"),
        (("The _cat sees the dog", "El mi_nino ve el can"), "The cat sees the dog", "El minino ve el can"),
        # The model writes the same for both sources, so it cannot say what to change.
        (("The cat sees the fox.", "El minino ve el zorro."), "The cat sees the owl.", "El gato ve el eso."),
        # The approved wording would bring a placeholder of its own, or what the change replaces.
        (
            ("The cat sees the dog and 30.", "El gato ve %s el perro y 30."),
            "The cat sees the cat and 30.",
            "El gato ve el gato y 30.",
        ),
        (("The cat sees the dog.", "El can el gato ve el."), "The cat sees the cat.", "El gato ve el gato."),
    ],
)
def test_a_model_that_was_trained_on_a_memory_takes_the_approved_wording_of_a_close_match(
    scripted, match, source, expected
):
    (result,), (plain,) = (scripted(memory=memory_of(match), placeholders=on)[0](source) for on in (True, False))
    assert result.text == expected
    assert result.match.source == match[0]
    assert "minino" not in plain.text
