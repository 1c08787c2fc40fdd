"""This process's place among those that TF_CONFIG has train one model."""

import json
import os

from hparam.base.errors import HparamError


def own_rank() -> tuple[int, int]:
    """Return its number and how many there are. The chief is number 0."""
    if not os.environ.get("TF_CONFIG", "").strip("{} "):
        return 0, 1
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        members = [
            (job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, [])))
        ]
        return members.index((task["type"], int(task["index"]))), len(members)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise HparamError(
            "TF_CONFIG does not name this process as a chief or a worker. Write it like "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
