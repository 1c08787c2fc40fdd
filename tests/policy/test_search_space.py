from random import Random

import pytest

from hparam.policy.search_space import SearchSpace
from hparam.policy.workload import Workload
from hparam.schema.layout import Layout
from hparam.schema.schema import Array, Schema
from hparam.schema.statistics import InputStatistics, Knots, Statistics
from hparam.settings.overrides import Overrides
from hparam.space.dimensions import Range, nearest, nudged


def search_space(n_rows=10_000, grid=(), knots=True, inherited=(), **settings):
    x = InputStatistics(
        layout=Layout(form="items" if grid else "flat", grid=grid, channel_shape=(1,)),
        center=[0],
        spread=[1],
        knots=[Knots(column=0, values=[0, 1])] if knots else [],
    )
    chosen = Overrides.gather(None, settings).applied()
    schema = Schema(
        inputs=["x"],
        arrays={"x": Array(file_name="x", dtype="float32", shape=(*grid, 1))},
        heads={},
    )
    kind, body = ("grid", "mixer") if grid else ("flat", "mlp")
    statistics = Statistics(inputs={"x": x}, heads={}, kind=kind, bodies={"x": (body,)})
    workload = Workload(
        schema=schema, statistics=statistics, n_rows=n_rows, is_built_in=not chosen.code.model
    )
    return SearchSpace.fit(chosen, workload, inherited)


def test_the_default_grows_with_the_data_and_is_narrow_on_a_grid():
    small, large, mixer = (
        a.initial_trials[0]
        for a in (search_space(500), search_space(10**7), search_space(grid=(9,)))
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
    assert [point["shift"] for point in points] == [0, 0.1]


def test_the_first_trial_is_as_near_the_default_as_the_space_allows():
    space = {"width": {"low": 8, "high": 24, "step": 8}, "depth": [4, 9], "activation": ["tanh"]}
    first = search_space(space=space).initial_trials[0]
    assert (first["width"], first["depth"], first["activation"]) == (24, 4, "tanh")


def test_an_inherited_trial_widens_a_default_range_but_not_a_given_one():
    fitted = search_space(inherited=[{"width": 2000, "depth": 8}], space={"depth": [1, 2]})
    assert {"width": 2000, "depth": 2}.items() <= fitted.initial_trials[1].items()


def test_custom_ranges_are_whole_only_if_written_so():
    custom = {"kernel": {"low": 1, "high": 7}, "gain": {"low": 1, "high": 2.0}, "skip": [True]}
    first = search_space(space={"custom": custom}, code={"model": "net:build"}).initial_trials[0]
    assert [repr(first[name]) for name in custom] == ["4", "1.5", "True"]


def test_a_grid_varies_only_what_is_listed():
    points = search_space(
        sampler="grid", space={"depth": {"low": 1, "high": 3}, "dropout": [0, 0.2]}
    ).initial_trials

    assert [(p["depth"], p["dropout"]) for p in points] == [
        (d, x) for d in (1, 2, 3) for x in (0, 0.2)
    ]
    assert len({(p["width"], p["learning_rate"]) for p in points}) == 1


@pytest.mark.parametrize(
    "dimension",
    [Range(low=1, high=9, log=True), Range(low=0.0, high=0.3, step=0.05), ["a", "b"], [2, 8]],
)
def test_neighbours_vary_and_stay_in_their_dimension(dimension):
    random, start = Random(0), nearest(dimension, None)
    neighbours = {nudged(dimension, start, random) for _ in range(100)}

    assert len(neighbours) > 1
    assert all(nearest(dimension, each) == each for each in neighbours)


def test_the_portfolio_explores_the_users_own_dimensions():
    space = {"width": [8, 16, 24], "depth": 2, "custom": {"risk": {"low": 0.0, "high": 1.0}}}
    points = search_space(space=space, code={"hooks": ["json:dumps"]}).initial_trials

    assert len({point["risk"] for point in points}) == len(points) == 10
    assert len({point["width"] for point in points}) > 1
    assert {point["depth"] for point in points} == {2}
