"""Draws test RMSE against time from what california.py printed.

python benchmarks/plot.py california.jsonl docs/images/california.png
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

STYLES = {
    "hparam": ("hparam, one line per seed", "#0b6e4f"),
    "keras_fit": ("Optuna around Keras fit", "#c8553d"),
    "hyperband": ("KerasTuner Hyperband", "#7b5ea7"),
    "boosted_trees": ("CatBoost, defaults", "#444444"),
}


def main(results: Path, picture: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    legend = {}
    for run in map(json.loads, results.read_text().splitlines()):
        if "curve" in run:
            label, color = STYLES[run["tool"]]
            seconds, rmse = zip(*run["curve"], strict=True)
            (legend[label],) = axes.step(
                seconds, rmse, where="post", color=color, marker="o", markevery=[-1]
            )
            if run.get("ensemble_test"):
                star = axes.scatter(run["seconds"], run["ensemble_test"], color=color, marker="*")
                legend["hparam, ensemble"] = star

    axes.set(xscale="log", xlabel="Seconds since the command started", ylabel="Test RMSE")
    axes.set_ylim(top=min(axes.get_ylim()[1], 0.6))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(legend.values(), legend.keys(), frameon=False, loc="center left")
    figure.savefig(picture, dpi=110)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
