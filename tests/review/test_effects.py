"""What the parameters do, on made-up trials whose true effects are known."""

import math
from random import Random

import pytest

from hparam.review.effects import Screened, find_effects
from hparam.schema.schema import Head
from hparam.scoring.objective import Objective

HEADS = {"y": Head(kind="regression", array="y", shape=())}
RMSE = Objective.choose(HEADS, None)


def trials(error, seed, n_trials=50, rows=lambda params: 1000, noise=0.03):
    random, found = Random(seed), []
    for number in range(n_trials):
        params = {
            "depth": random.randint(1, 5),
            "width": round(2 ** random.uniform(3, 8)),
            "activation": random.choice(["relu", "elu", "gelu", "silu"]),
            **{name: 10 ** random.uniform(-3, -1) for name in ("learning_rate", "weight_decay")},
            "dropout": random.choice([0.0, 0.1, 0.2, 0.3]),
        }
        if params["activation"] == "relu":
            params["bins"] = random.randint(3, 99)
        value = error(params) * math.exp(random.gauss(0, noise))
        found.append(Screened(number=number, params=params, value=value, rows_seen=rows(params)))
    return found


def mattering(found, objective=RMSE):
    effects = find_effects(found, objective)
    return {name for name, effect in effects.items() if effect.verdict == "matters"}


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        pytest.param(lambda x: 1, set(), id="nothing"),
        pytest.param(lambda x: 1 + 4 / x["width"], {"width"}, id="width"),
        pytest.param(lambda x: 1.3 if x["depth"] < 3 else 1, {"depth"}, id="depth"),
        pytest.param(lambda x: 0.8 if x["activation"] == "elu" else 1, {"activation"}, id="choice"),
        pytest.param(
            lambda x: 1 + (math.log10(x["learning_rate"]) + 2) ** 2,
            {"learning_rate"},
            id="a-best-in-the-middle",
        ),
    ],
)
def test_exactly_what_matters_is_named_in_nine_of_ten_seeds(error, expected):
    assert sum(mattering(trials(error, seed)) == expected for seed in range(20)) >= 18


def test_a_band_has_the_score_to_expect_mostly_within_two_errors():
    n_covered = 0
    for seed in range(20):
        bands = find_effects(trials(lambda x: 1 + x["depth"] / 10, seed), RMSE)["depth"].bands
        assert sum(band.n_trials for band in bands) == 50
        n_covered += sum(abs(x.score - (1 + x.value / 10)) <= 2 * x.se for x in bands)
    assert n_covered >= 80


def test_a_parameter_that_only_goes_with_the_cause_is_not_blamed():
    n_right = 0
    for seed in range(10):
        found = trials(lambda x: 1 + 8 / x["width"], seed)
        for trial in found[:35]:  # As a sampler would, that has settled on wide and deep.
            trial.params["depth"] = 5 if trial.params["width"] > 45 else 1
        n_right += mattering(found) == {"width"}
    assert n_right >= 9


def test_a_shorter_screening_is_not_taken_for_an_effect_of_the_size():
    def rows(params):
        return 1000 / max(params["width"] * params["depth"] / 200, 1)

    found = [trials(lambda x: rows(x) ** -0.3, seed, rows=rows) for seed in range(10)]
    assert sum(bool(mattering(each)) for each in found) <= 1


def test_the_best_band_follows_the_objectives_direction():
    found = trials(lambda x: 0.9 - 2 / x["width"], seed=0)
    width = find_effects(found, Objective.choose(HEADS, "r2"))["width"]
    assert (width.verdict, width.best.value > width.worst.value) == ("matters", True)


def test_a_sure_but_tiny_effect_hardly_matters():
    found = trials(lambda x: 1 + x["depth"] / 1000, seed=0, noise=1e-4)
    assert find_effects(found, RMSE)["depth"].verdict == "hardly matters"


@pytest.mark.parametrize("n_trials", [2, 3, 9])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_few_trials_have_finite_effects_and_cannot_tell(n_trials, noise):
    effects = find_effects(trials(lambda x: 1, 0, n_trials, noise=noise), RMSE)
    assert {effect.verdict for effect in effects.values()} == {"cannot tell"}
