import pytest

from nmt_jax.text import match_repair


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("Text Orientation", "Text orientation:", True),
        ("Size in MB", "Size in Mb", False),
        ("Use dd.mm.yyyy", "Use dd.MM.yyyy", False),
        ("May", "may", False),
        ("Save it.", "Save it?", False),
    ],
)
def test_only_a_final_stop_and_title_case_leave_the_wording_the_same(first, second, is_same):
    assert match_repair.has_same_wording(first, second) == is_same


@pytest.mark.parametrize(
    ("source", "approved", "new", "expected"),
    [
        ("Page number", "Seiten-Nr.", "Seitenzahl:", "Seiten-Nr.:"),
        ("Page number", "Seiten-Nr.", "Seitenzahl.", "Seiten-Nr."),
        ("Telephone number.", "Tel.-Nr.", "Telefon", "Tel.-Nr."),
        ("Save it.", "Sichern.", " Speichern ", " Sichern "),
        ("Open...", "Öffnen...", "Offen", "Öffnen"),
        ("Name", "Nom", "Le nom\u202f:", "Nom\u202f:"),
    ],
)
def test_the_ending_is_the_models_but_an_abbreviation_keeps_its_stop(source, approved, new, expected):
    assert match_repair.with_ending_of(source, approved, new) == expected


def test_a_name_of_the_match_is_a_leftover():
    sources, new = ("Send it to Peter", "Send it to Maria"), "Es an Maria senden"
    assert match_repair.has_leftovers("Peter es Maria schicken", new, sources[:1], sources[1:])
    assert not match_repair.has_leftovers("Es an Maria schicken", new, sources[:1], sources[1:])


def test_a_script_with_no_spaces_is_merged_by_characters():
    assert match_repair.repair("删除选中的页", "删去选中的页", "删除选中的图") == "删去选中的图"


def test_an_accelerator_that_only_the_target_has_is_removed():
    assert match_repair.without_accelerators("Save", "保存(&S)") == ("Save", "保存")
