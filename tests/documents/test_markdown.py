"""Markdown. A translation must render with the tags that its source renders with."""

import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from nmt_jax.errors import UserError
from tests.documents.fakes import filled, parse, texts

RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def tags(text):
    return re.findall(r"</?\w+(?: (?:href|src)=\"[^\"]*\")?", RENDERER.render(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Use **Save** and\nread [it](a.md).", ["Use <tag-0>Save</tag-0> and read <tag-1>it</tag-1>."]),
        ("***Both*** and ~~gone~~", ["<tag-0><tag-1>Both</tag-1></tag-0> and <tag-2>gone</tag-2>"]),
        ("> - One that is\n>   wrapped\n> - Two", ["One that is wrapped", "Two"]),
        ("Title\n=====\n\n## Part ## \n", ["Title", "Part"]),
        ("```\nCode here\n```\n\n    Indented code\n", []),
        ("Run `a b` or <http://a.org> or $x_1$ now[^n]", ["Run {tag-0} or {tag-1} or {tag-2} now"]),
        ("| A | A |\n|-|-|\n| Yes \\| no | `x` |", ["A", "A", "Yes | no"]),
        ('See ![a *cat*](c.png "Cat") here', ["See {tag-0} here", "a <tag-0>cat</tag-0>", "Cat"]),
        ("[![Build](b.svg)](https://a.org)", ["Build"]),
        ('See [the guide].\n\n[the guide]: g.md "Guide"', ["See <tag-0>the guide</tag-0>.", "Guide"]),
        ("First  \nsecond\\\nthird", ["First\nsecond\nthird"]),
        ("2 \\* 3 &lt;b&gt; and snake_case", ["2 * 3 <b> and snake_case"]),
        ("> [!NOTE]\n> Be careful.\n\n:::tip\nTry it.\n:::", ["Be careful.", "Try it."]),
        ("[^1]: One note.\n[^2]: Another note.", ["One note.", "Another note."]),
        ('<div translate="no">\n\nAcme Drive\n\n</div>\n\nPress <kbd>Enter</kbd> now', ["Press {tag-0} now"]),
        ("\xa0\nAfter a no-break space", ["After a no-break space"]),
        ("---\nJust a rule above\n\n---\n", ["Just a rule above"]),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_only_text_for_readers_is_a_segment(text, expected, line_end):
    text = text.replace("\n", line_end)
    assert texts("markdown", text) == expected
    translated = filled("markdown", text)
    assert tags(translated) == tags(text)
    assert texts("markdown", translated) == [
        re.sub(r"(<[^>]+>|\{[^}]+\})|.", lambda m: m[1] or m[0].upper(), each) for each in expected
    ]


@pytest.mark.parametrize(
    "expected",
    [
        '!!! note "THE TITLE"\n\n    SOME TEXT.\n\n    - AN ITEM\n\n    ```\n    code\n    ```\n\n        code\n\nEND',
        '- ITEM\n\n    ???+ tip\n        ONE\n\n        === "A TAB"\n\n            TWO\n',
        "> !!! note\n>\n>     QUOTED\n\n    code\n",
        "TEXT[^a]\n\n[^a]: ONE\n\n    TWO\n[^b]:\n    THREE\n[^c]:",
        "A TERM\n: ITS MEANING\n\n:   ANOTHER\n\n    AND MORE\n",
        ":::tip A TITLE\nTEXT\n:::\n\n:::note[A TITLE]{.wide}\n\n::: columns wide\n",
        "> [!tip]- A TITLE\n> TEXT\n\n*[html]: A LANGUAGE\n\n--8<-- snippet\n",
        "::: shop.cart\n    options:\n      members: all\n\nTEXT",
        "PRESS ++ctrl+c++ IF \\(x = y\\) \\(OR NOT\\)",
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_blocks_of_site_generators_keep_their_syntax(expected, line_end):
    expected = expected.replace("\n", line_end)
    assert filled("markdown", expected.lower()) == expected.replace("\\(OR NOT\\)", "(OR NOT)")


def test_a_heading_that_a_link_points_to_keeps_its_anchor():
    links = "[1](#set-up-pip) [2](#use_1) [3](#own) [4](#faq)\n\n"
    text = links + "# Set up `pip`!\n## Use\n## Use\n## Own {#own}\n## FAQ\n"
    assert filled("markdown", text, ["{tag-0} einrichten", "Nutzen", "Nutzen", "Eigen", "Faq"]) == links + (
        '# <a id="set-up-pip"></a>`pip` einrichten\n## Nutzen\n## <a id="use_1"></a>Nutzen\n## Eigen {#own}\n## Faq\n'
    )


PIECES = [
    "word",
    " ",
    "*",
    "_",
    "`",
    "[",
    "]",
    "(x)",
    "!",
    "|",
    "# ",
    "1. ",
    "- ",
    "<i>",
    "\\",
    "&lt;",
    "。",
    "\n",
    "~",
    ": ",
]


@pytest.mark.parametrize(
    "text", ["A **b** [c](d) e", "- A **b**\n  [c](d) e", "| A **b** [c](d) e |\n|-|", "# A _b_ [c](d)"]
)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=5, max_size=5))
def test_no_translation_changes_the_structure(text, parts):
    translation = "{}<tag-0>x{}</tag-0>{}<tag-1>{}</tag-1>{}".format(*parts)
    assert tags(filled("markdown", text, [translation])) == tags(text)


def test_emphasis_that_delimiters_cannot_express_becomes_html():
    assert filled("markdown", "A **note.** Go", ["<tag-0>注意。</tag-0>走"]) == "<strong>注意。</strong>走"


def test_a_link_that_is_its_own_reference_keeps_its_target():
    assert filled("markdown", "See [guide].\n\n[guide]: g.md").startswith("SEE [GUIDE][guide].")


def test_a_wrapped_paragraph_is_wrapped_again_inside_its_quote():
    translated = filled("markdown", "> Some short words\n> go here.\n", ["Aa bb cc dd ee ff gg hh ii jj kk ll mm."])
    assert translated == "> Aa bb cc dd ee\n> ff gg hh ii jj\n> kk ll mm.\n"


def test_front_matter_keeps_its_keys_and_settings():
    text = "---\ntitle: Hello\nslug: hello\ndescription: >\n  Two\n  lines\ntags: [a]\n---\nText\n"
    translated = filled("markdown", text, ["Yes: no", "Zwei\n", "Text!"])
    values = {"title": "Yes: no", "slug": "hello", "description": "Zwei\n\n", "tags": ["a"]}
    assert yaml.safe_load(translated.split("---\n")[1]) == values
    assert filled("markdown", "---\rtitle: Hi\rurl: hi\r---\r") == "---\rtitle: HI\rurl: hi\r---\r"
    assert filled("markdown", "+++\ntitle = 'Hi'\nurl = 'hi'\n+++\n") == "+++\ntitle = \"HI\"\nurl = 'hi'\n+++\n"


@pytest.mark.parametrize("text", ["---\ntitle: a: b\n---\n", "\n" + ">" * 200 + " Deep"])
def test_broken_files_are_refused_with_their_line(text):
    with pytest.raises(UserError, match=r"a\.markdown, line 2: "):
        parse("markdown", text)
