"""Averages eight CatBoost models, each of which stops early on the fold that it leaves out.

    python benchmarks/peers/catboost_bag.py TABLE_DIR

Prints its predictions for test.csv as JSON: numbers, or a probability for each class in order.
"""

import json
import sys
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
from sklearn import model_selection

OPTIONS = {
    "iterations": 3000,
    "learning_rate": 0.05,
    "early_stopping_rounds": 100,
    "one_hot_max_size": 10,
    "thread_count": 1,
    "allow_writing_files": False,
    "verbose": False,
}


def main(folder: Path) -> None:
    about = json.loads((folder / "meta.json").read_text())
    rows = pd.read_csv(folder / "train.csv")
    targets = rows.pop(about["target"])
    categories = list(rows.select_dtypes(exclude=["number", "bool"]))
    blanks = dict.fromkeys(categories, "")
    rows, new_rows = (
        rows.fillna(blanks),
        pd.read_csv(folder / "test.csv")[list(rows)].fillna(blanks),
    )

    has_classes = about["task"] != "regression"
    splitter = model_selection.StratifiedKFold if has_classes else model_selection.KFold
    predictions = []
    for learnt, left_out in splitter(8, shuffle=True, random_state=0).split(rows, targets):
        kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
        model = kind(cat_features=categories, **OPTIONS)
        stopping = (rows.iloc[left_out], targets.iloc[left_out])
        model.fit(rows.iloc[learnt], targets.iloc[learnt], eval_set=stopping)
        predictions.append((model.predict_proba if has_classes else model.predict)(new_rows))
    print(json.dumps({"predictions": np.mean(predictions, axis=0).tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
