import numpy as np

from hparam.worker.longrun.checkpoint_store import surplus


def test_recent_checkpoints_stay_and_older_ones_are_spread_over_the_run():
    kept = []
    for rows_seen in range(1, 1001):
        kept.append(rows_seen)
        kept = [each for each in kept if each not in surplus(kept, 2, 4)]

    assert kept[-2:] == [999, 1000]
    assert len(kept) == 6
    assert np.diff([0, *kept]).max() < 400
