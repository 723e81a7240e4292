import pytest

from nmt_jax.text import placeholders


@pytest.mark.parametrize(
    "span",
    [
        *("%s", "%(name)s", "%1$@", "%@", "%5.2f", "%lld", "%%", "%1", "%#@count@", "%(count)d"),
        *("%.*s", "%'d", "% d", "%Lf", "%ls", "%jd", "%1$.*2$f", "%<PRIu64>", "%(a-b)s", "%L1", "%1$#@n@", "%USER%"),
        *("$HOME", "$t(key)", "{{{raw}}}", "{0:>{width}}", "<%= a %>", '<a\nhref="a>b">'),
        "{n, plural, one {a {g, select, f {her {x}} other {his}}} other {b}}",
        *("{0}", "{}", "{name}", "{a.b:>5}", "{{ user }}", "${HOME}", "%{x}", "{% if a %}", "$(NAME)"),
        *("{n, plural, one {# day} other {# {x} days}}", "<b>", "</a>", '<a href="%s">', "<br/>", "<0>", "&nbsp;"),
        *("https://example.org/a_b?x=y", "www.a.de/x_(y)", "a.b+c@mail.example.org"),
    ],
)
@pytest.mark.parametrize("frame", ["See {}.", "({}), then", "请看{}吧。", "انظر {}،"])
def test_each_kind_is_found_whole(span, frame):
    assert [match.text for match in placeholders.find(frame.replace("{}", span))] == [span]


def test_placeholders_may_touch():
    spans = placeholders.find("5%d mp3%s %lld%% %sand%s")
    assert [span.text for span in spans] == ["%d", "%s", "%lld", "%%", "%s", "%s"]


@pytest.mark.parametrize(
    "text",
    [
        "50% of it, 100%sure",
        "5 % d'eau, 5%d'eau",
        "Ke$ha",
        "a < b > c",
        "<3",
        "R&D; $5",
        "@all",
        "set {a b}",
        "awww.no",
    ],
)
def test_prose_has_none(text):
    assert placeholders.find(text) == []


def test_a_pair_gets_the_numbers_of_its_source():
    assert placeholders.mask("<b>%s</b> {0} %s", ["{0} %s <b>%s</b> %d"]) == [
        "{0}{1}{2} {3} {4}",
        "{3} {1} {0}{4}{2} %d",
    ]


@pytest.mark.parametrize(
    ("source", "translation", "kept"),
    [
        ("%(a)s of %(b)s", "%(b)s: %(a)s", True),
        ("%s of %d", "%d: %s", False),
        ("<b>a</b><br><i>b</i>", "<i>b</i><b>a<br></b>", True),
        ("<b>a</b>", "</b>a<b>", False),
        ("{0}", "{0} {0}", False),
    ],
)
def test_only_an_order_that_a_program_can_use_counts_as_kept(source, translation, kept):
    assert placeholders.are_kept(source, translation) == kept
