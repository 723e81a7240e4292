"""ICU messages are parsed and written as ICU reads them, and plural categories are CLDR's."""

import json
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.text import icu, plural_categories


@pytest.mark.parametrize(
    "text",
    [
        "You have {n, plural, offset:1 =0 {none} one {# file} other {# files}}, {name}.",
        "{g,select,a{It's {price, number, ::currency/USD}}other{{n, selectordinal, one {#st} other {#th}}}}",
        "{n, plural,\n  one {l''{x}}\n  other {'#'# {d, date, yyyy'{'}}\n}",
        "{n, plural, offset:1 other {{g, select, other {# more}}}}",
    ],
)
def test_a_message_is_written_as_it_was_read(text):
    assert icu.write(icu.parse(text)) == text


@pytest.mark.parametrize(
    ("text", "shown"),
    [("It's", "It's"), ("It''s", "It's"), ("'{a}' '{''}'", "{a} {'}"), ("'#' 1", "'#' 1"), ("'{", "{")],
)
def test_apostrophes_quote_only_syntax(text, shown):
    assert "".join(part.text for part in icu.parse(text)) == shown


@given(st.text("a '{}#<"), st.text("a '{}#"))
def test_any_text_can_be_written_in_a_branch(before, after):
    (choice,) = icu.parse("{n, plural, other {#}}")
    (count,) = choice.branch("other")
    message = icu.Text(before, 0), count, icu.Text(after, 0)
    (written,) = icu.parse(icu.write([choice._replace(branches=(icu.Branch("other", message),))]))
    shown = "".join(part.text if isinstance(part, icu.Text) else "5" for part in written.branch("other"))
    assert shown == f"{before}5{after}"


@pytest.mark.parametrize(
    "text",
    [
        *("{n, plural, one {a}}", "{n, plural, other {a}", "{n, plural, other {a", "{n, plural, other {a}}}", "{{a}}"),
        *("{n, plural, other a}", "{n, plural}", "{n, select, other {" * 5000),
    ],
    ids=lambda text: text[:30],
)
def test_an_invalid_message_is_refused(text):
    with pytest.raises(icu.IcuSyntaxError):
        icu.parse(text)


def test_a_rule_is_found_by_any_spelling_of_its_language():
    assert plural_categories.rule_of("rus_Cyrl").categories() == ["one", "few", "many", "other"]
    assert [plural_categories.rule_of(code).category(0) for code in ("pt", "pt-BR", "pt-PT")] == ["one", "one", "other"]
    assert plural_categories.rule_of("zh-TW").categories() == ["other"]
    assert plural_categories.rule_of("qaa") is plural_categories.rule_of("") is None


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js, which has CLDR's rules, is not installed.")
@pytest.mark.parametrize("kind", ["cardinal", "ordinal"])
def test_plural_rules_are_those_of_cldr(kind):
    rules = plural_categories.rules(ordinal=kind == "ordinal")
    numbers = [*range(230), 800, 1000, *([plural_categories.FRACTION] if kind == "cardinal" else [])]
    program = f"""
        const pick = code => {{ const rules = new Intl.PluralRules(code, {{type: "{kind}"}});
                               return {numbers}.map(number => rules.select(number)) }};
        console.log(JSON.stringify([parseInt(process.versions.cldr), {list(rules)}.map(pick)]))"""
    version, expected = json.loads(subprocess.run(["node", "-e", program], capture_output=True, check=True).stdout)
    if (version or 0) < 42:
        pytest.skip("This Node.js has older rules for Hebrew and Maltese.")
    for (code, rule), categories in zip(rules.items(), expected, strict=True):
        assert list(map(rule.category, numbers)) == categories, code
        assert set(rule.categories()) == set(categories), code
