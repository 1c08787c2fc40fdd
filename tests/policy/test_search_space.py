import itertools

import pytest

from hparam.policy.budget import Budget
from hparam.policy.search_space import InitialTrial, SearchSpace
from hparam.policy.workload import Workload
from hparam.schema.layout import Layout
from hparam.schema.schema import Array, Schema
from hparam.schema.statistics import InputStatistics, Knots, Statistics
from hparam.settings.overrides import Overrides
from hparam.settings.settings import Settings


def workload(n_rows, grid=(), knots=True, is_built_in=True):
    x = InputStatistics(
        layout=Layout(form="items" if grid else "flat", grid=grid, channel_shape=(1,)),
        center=[0],
        spread=[1],
        knots=[Knots(column=0, values=[0, 1])] if knots else [],
    )
    schema = Schema(
        inputs=["x"],
        arrays={"x": Array(file_name="x", dtype="float32", shape=(*grid, 1))},
        heads={},
    )
    kind, body = ("grid", "mixer") if grid else ("flat", "mlp")
    statistics = Statistics(inputs={"x": x}, heads={}, kind=kind, bodies={"x": (body,)})
    return Workload(schema=schema, statistics=statistics, n_rows=n_rows, is_built_in=is_built_in)


def search_space(n_rows=10_000, grid=(), knots=True, inherited=(), **settings):
    chosen = Overrides.gather(None, settings).applied()
    return SearchSpace.fit(chosen, workload(n_rows, grid, knots, not chosen.code.model), inherited)


def test_the_default_grows_with_the_data_and_is_narrow_on_a_grid():
    small, large, mixer = (
        a.default_point for a in (search_space(500), search_space(10**7), search_space(grid=(9,)))
    )

    assert mixer["width"] < small["width"] < large["width"]
    assert large["weight_decay"] < small["weight_decay"]


def test_parameters_that_can_make_no_difference_are_not_searched():
    mixer, mlp = search_space(grid=(9,), knots=False).dimensions, search_space().dimensions
    assert mixer.keys() - mlp.keys() == {"mixing"}
    assert mlp.keys() - mixer.keys() == {
        *("members", "embedding", "bins", "frequency", "embedding_size")
    }


def test_an_enqueued_value_of_a_parameter_that_is_not_searched_is_only_that_trials():
    points = search_space(code={"model": "net:build"}, enqueue=[{"shift": 0.1}]).initial_trials
    assert [each.point["shift"] for each in points] == [0, 0.1]


def test_the_first_trial_is_as_near_the_default_as_the_space_allows():
    space = {"width": {"low": 8, "high": 24, "step": 8}, "depth": [4, 9], "activation": ["tanh"]}
    first = search_space(space=space).default_point
    assert (first["width"], first["depth"], first["activation"]) == (24, 4, "tanh")


def test_an_inherited_trial_widens_a_default_range_but_not_a_given_one():
    best = InitialTrial(role="inherited", point={"width": 2000, "depth": 8}, length=1.0)
    fitted = search_space(inherited=[best], space={"depth": [1, 2]})
    assert {"width": 2000, "depth": 2}.items() <= fitted.initial_trials[1].point.items()


def test_custom_ranges_are_whole_only_if_written_so():
    custom = {"kernel": {"low": 1, "high": 7}, "gain": {"low": 1, "high": 2.0}, "skip": [True]}
    first = search_space(space={"custom": custom}, code={"model": "net:build"}).default_point
    assert [repr(first[name]) for name in custom] == ["4", "1.5", "True"]


def test_a_grid_varies_only_what_is_listed():
    space = {"depth": {"low": 1, "high": 3}, "dropout": [0, 0.2]}
    points = [each.point for each in search_space(sampler="grid", space=space).initial_trials]

    assert [(p["depth"], p["dropout"]) for p in points] == [
        (d, x) for d in (1, 2, 3) for x in (0, 0.2)
    ]
    assert len({(p["width"], p["learning_rate"]) for p in points}) == 1


def test_the_portfolio_leaves_the_users_own_ranges_to_the_sampler():
    space = {"width": [8, 16, 24], "depth": 2, "custom": {"risk": {"low": 0.0, "high": 1.0}}}
    default, *others = search_space(space=space, code={"hooks": ["json:dumps"]}).initial_trials

    assert (default.role, {each.role for each in others}) == ("default", {"portfolio"})
    assert {"width", "risk"} <= default.point.keys()
    assert not any({"width", "risk"} & each.point.keys() for each in others)
    assert {each.point["depth"] for each in others} == {2}


def test_an_inherited_default_model_gives_trial_0_its_length():
    default = search_space().default_point
    trials = search_space(inherited=[InitialTrial(role="inherited", point=default, length=7.0)])

    assert [each.length for each in trials.initial_trials[:2]] == [7, 1]
    assert "inherited" not in {each.role for each in trials.initial_trials}


def test_nothing_about_a_tables_search_jumps_as_its_rows_grow():
    sizes = [round(1000 * 1.05**i) for i in range(190)]  # Up to ten million.
    spaces = [search_space(n_rows) for n_rows in sizes]
    budgets = [Budget.fit(workload(n_rows), Settings()) for n_rows in sizes]

    for fewer, more in itertools.pairwise(budgets):
        assert 1 < more.unit_rows / fewer.unit_rows < 1.03
        assert 0 <= more.finalist_length - fewer.finalist_length < 0.02
    n_whole = [sum(bool(each.length) for each in space.initial_trials) for space in spaces]
    assert {a - b for a, b in itertools.pairwise(n_whole)} == {0, 1}
    assert n_whole[-1] == 0
    for fewer, more in itertools.pairwise(space.default_point for space in spaces):
        assert more["optimizer"] == fewer["optimizer"]
        assert 0 <= more["width"] - fewer["width"] <= 16
        assert more["weight_decay"] == pytest.approx(fewer["weight_decay"], rel=0.06)
