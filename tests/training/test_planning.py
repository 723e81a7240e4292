"""How a time limit becomes a number of steps."""

import functools

import pytest

from nmt_jax.training import planning


def steps_by_simulation(seconds, pace, done, every):
    """Returns the longest run that ends in time, by adding up the steps and validations of each length in turn."""

    def duration(total):
        steps = range(done + 1, total + 1)
        return sum(pace.step + pace.validation * (step % every == 0 or step == total) for step in steps)

    return max((total for total in range(done + 1, 400) if duration(total) <= seconds), default=done + 1)


@pytest.mark.parametrize("seconds", [1, 150, 700, 749, 750])
@pytest.mark.parametrize(("done", "every"), [(0, 1000), (0, 140), (0, 7), (20, 10), (25, 10)])
def test_a_timed_run_pays_for_each_validation_once(seconds, done, every, monkeypatch):
    monkeypatch.setattr(planning.time, "monotonic", lambda: 0.0)
    pace = planning.Pace(step=5, validation=50)
    budget = planning.TimeBudget(deadline=seconds, pace=pace, most_steps=2**31 - 1)
    validations = functools.partial(planning._validations_to_come, done, every)
    assert budget.affordable_steps(done, validations) == steps_by_simulation(seconds, pace, done, every)
    assert budget._replace(most_steps=done + 1).affordable_steps(done, validations) == done + 1
