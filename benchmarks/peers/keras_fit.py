"""Runs a typical hand-written search: Optuna around Keras `fit`, for one regression target.

    python benchmarks/peers/keras_fit.py DATA_DIR --trials 50 --out OUT_DIR

Like hparam, it prunes, cuts the rate, stops early and exports its trials. Prints, for each trial,
the time and the test RMSE of the best so far on validation.
"""

import argparse
import json
import time
from pathlib import Path

import keras
import numpy as np
import optuna
import tensorflow as tf

ACTIVATIONS = ["relu", "elu", "gelu", "silu"]


class Data:
    """Every split, standardised by the training split's moments."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._x, self._y = self._load("train")
        self.n_features = self._x.shape[1]

    def _load(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        return np.load(self._folder / f"{split}_x.npy"), np.load(self._folder / f"{split}_y.npy")

    def batches(self, split: str) -> tf.data.Dataset:
        x, y = self._load(split)
        pair = (x - self._x.mean(0)) / self._x.std(0), (y - self._y.mean()) / self._y.std()
        rows = tf.data.Dataset.from_tensor_slices(pair)
        batches = rows.shuffle(len(y)).batch(256) if split == "train" else rows.batch(4096)

        options = tf.data.Options()
        options.autotune.enabled = False  # Left on, it would add idle time to every epoch.
        return batches.prefetch(2).with_options(options)

    def rmse(self, standardised_mse: float) -> float:
        return float(np.sqrt(standardised_mse) * self._y.std())


def suggest(trial: optuna.Trial) -> dict:
    return {
        "depth": trial.suggest_int("depth", 1, 4),
        "width": trial.suggest_int("width", 32, 512, log=True),
        "activation": trial.suggest_categorical("activation", ACTIVATIONS),
        "dropout": trial.suggest_float("dropout", 0, 0.3),
        "rate": trial.suggest_float("rate", 1e-4, 1e-2, log=True),
    }


def build(
    n_features: int, *, depth: int, width: int, activation: str, dropout: float, rate: float
) -> keras.Model:
    hidden = features = keras.Input([n_features])
    for _ in range(depth):
        hidden = keras.layers.Dropout(dropout)(keras.layers.Dense(width, activation)(hidden))
    model = keras.Model(features, keras.layers.Dense(1)(hidden))
    model.compile(keras.optimizers.AdamW(rate), "mse")
    return model


def callbacks(trial: optuna.Trial) -> list[keras.callbacks.Callback]:
    def prune(epoch: int, logs: dict[str, float]) -> None:
        trial.report(logs["val_loss"], epoch)
        if trial.should_prune():
            raise optuna.TrialPruned

    return [
        keras.callbacks.ReduceLROnPlateau(patience=4, factor=0.5),
        keras.callbacks.EarlyStopping(patience=10, restore_best_weights=True),
        keras.callbacks.LambdaCallback(on_epoch_end=prune),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    data = Data(arguments.folder)
    train, validation, test = map(data.batches, ["train", "validation", "test"])

    def run_trial(trial: optuna.Trial) -> float:
        keras.backend.clear_session()
        keras.utils.set_random_seed(trial.number)
        model = build(data.n_features, **suggest(trial))
        fitted = model.fit(
            train, validation_data=validation, epochs=100, callbacks=callbacks(trial), verbose=0
        )
        model.export(arguments.out / str(trial.number), verbose=False)
        trial.set_user_attr("rmse", data.rmse(model.evaluate(test, verbose=0)))
        return min(fitted.history["val_loss"])

    arguments.out.mkdir(parents=True)
    study = optuna.create_study(
        storage=f"sqlite:///{arguments.out / 'study.db'}",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_warmup_steps=5),
    )
    curve = []

    def record(study: optuna.Study, _: object) -> None:
        curve.append((time.time(), study.best_trial.user_attrs["rmse"]))

    study.optimize(run_trial, arguments.trials, callbacks=[record])
    print(json.dumps({"curve": curve}))


if __name__ == "__main__":
    main()
