"""Runs KerasTuner's Hyperband on the space of keras_fit.py, with the same arguments and output."""

import argparse
import json
import time
from pathlib import Path

import keras
import keras_tuner
from keras_fit import ACTIVATIONS, Data, build


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()

    data = Data(arguments.folder)
    train, validation, test = map(data.batches, ["train", "validation", "test"])
    curve, best_loss = [], float("inf")

    def model_for(space: keras_tuner.HyperParameters) -> keras.Model:
        return build(
            data.n_features,
            depth=space.Int("depth", 1, 4),
            width=space.Int("width", 32, 512, sampling="log"),
            activation=space.Choice("activation", ACTIVATIONS),
            dropout=space.Float("dropout", 0, 0.3),
            rate=space.Float("rate", 1e-4, 1e-2, sampling="log"),
        )

    class Recorder(keras.callbacks.Callback):
        """Records the test RMSE of each new best epoch, since the tuner saves its weights."""

        def on_epoch_end(self, _: int, logs: dict[str, float]) -> None:
            nonlocal best_loss
            if logs["val_loss"] < best_loss:
                best_loss = logs["val_loss"]
                curve.append((time.time(), data.rmse(self.model.evaluate(test, verbose=0))))

    tuner = keras_tuner.Hyperband(
        model_for, "val_loss", max_epochs=50, factor=4, seed=0, directory=arguments.out
    )
    tuner.search(train, validation_data=validation, callbacks=[Recorder()], verbose=0)
    print(json.dumps({"curve": [*curve, (time.time(), curve[-1][1])]}))


if __name__ == "__main__":
    main()
