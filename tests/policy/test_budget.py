import pytest

from hparam.policy.budget import Budget
from hparam.policy.schedule import SchedulePlan
from hparam.settings.settings import ScheduleSettings, Settings

BUDGET = Budget(unit_rows=90_000, screening_rows=10_000, finalist_length=1.0)


def plan(**settings):
    return SchedulePlan.fit(ScheduleSettings(**settings), 1000, 100, unit_rows=BUDGET.unit_rows)


@pytest.mark.parametrize(
    ("settings", "length", "relative_cost", "epochs"),
    [
        pytest.param({}, 1, 1, 90, id="the-unit"),
        pytest.param({}, 2, 0.1, 180, id="a-cheap-model-gets-no-more"),
        pytest.param({}, 1, 3.75, 30, id="a-costly-one-gets-fewer"),
        pytest.param({}, 1e9, 1, 2000, id="the-cap"),
        pytest.param({"max_epochs": 90}, 5, 1, 90, id="the-users-cap"),
        pytest.param({"warmup_epochs": 40}, 1, 6, 40, id="the-warm-up"),
    ],
)
def test_the_rows_of_a_course(settings, length, relative_cost, epochs):
    assert BUDGET.rows_allowed(length, relative_cost, plan(**settings)) == 1000 * epochs


@pytest.mark.parametrize(
    ("space", "relative_cost", "rows"),
    [({}, 1, 10_000), ({}, 5, 2500), ({"width": [8, 512]}, 5, 10_000), ({"depth": 9}, 25, 4500)],
)
def test_sizes_that_the_user_asks_for_are_screened_on_equal_rows(space, relative_cost, rows):
    assert BUDGET.rows_screened(relative_cost, plan(), Settings(space=space)) == rows
