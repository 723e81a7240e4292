import pytest

from nmt_jax.text.currencies import currency_differs


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("It costs £30.", "Cuesta 30 libras.", "Cuesta 30 años."),
        ("It costs $30.", "Cuesta 30 dólares.", "Cuesta 30 €."),
        ("It costs €30.", "Es kostet 30 Euro.", "Es kostet 30 in Europa."),
        ("It costs $30.", "售价30美元。", "售价30英镑。"),
        ("It costs ￥30.", "Es kostet 30 ¥.", "Es kostet 30."),
        ("It costs $5 or $10.", "Cuesta 5 o 10 $.", "Cuesta 5 o $10."),
        ("It costs $5 to $10.", "Cuesta $5-10.", "Cuesta de $5 a 10."),
        ("It costs ₦30.", "Es kostet 30 ₦.", "Es kostet 30 $."),
        ("It costs 30 dollars.", "Стоит 30 долларов.", "Стоит 30 евро."),
    ],
)
def test_a_currency_may_become_its_name_but_no_other(source: str, right: str, wrong: str) -> None:
    assert not currency_differs(source, right)
    assert currency_differs(source, wrong)


@pytest.mark.parametrize("source", ["It weighs 30 pounds.", "Set $HOME to 30.", "It has %1$s of 30."])
def test_a_weight_or_a_variable_is_no_currency(source: str) -> None:
    assert not currency_differs(source, "Es sind 30.")
