"""The history file of a long training."""

from pathlib import Path

from hparam.study.history import HistoryFile, read_history


def test_a_history_grows_by_rows_and_columns_and_survives_an_incomplete_row():
    path, rows = Path("history.csv"), [{"rows_seen": n, "value": n / 4} for n in range(3)]
    history = HistoryFile(path)
    for row in (*rows[:2], rows[2] | {"value.later": 1.5}):
        history.append(row)
    with path.open("a") as file:
        file.write("3,0.")

    assert [(row["rows_seen"], row["value"]) for row in history.read()] == [
        (row["rows_seen"], row["value"]) for row in rows
    ]
    assert read_history(path)[-1]["value.later"] == 1.5
