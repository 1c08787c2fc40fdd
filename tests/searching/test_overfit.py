"""`--overfit`, with a real worker. test_faults.py has the models and the rows that fail it."""

import hparam
from hparam.data.dataset import open_dataset
from tests import builders


def test_a_table_whose_rows_have_units_is_memorised():
    data = hparam.prepare(builders.houses(), out="houses.m", target="price")
    assert open_dataset(data).splits["training"].units

    fit = hparam.overfit(data)["heads"]["price"]

    assert fit["loss"] < 0.05 * fit["constant_loss"]
