"""Where an evaluation plays follows from the settings and the task's description alone."""

from types import SimpleNamespace

import pytest

from outrider.config.keys import replace
from outrider.config.schema import Config
from outrider.envs.contract import Capabilities
from outrider.envs.envpool_backend import CAPABILITIES as ENVPOOL
from outrider.evaluation.placement import choose_placement
from outrider.system.references import Instance

SINGLE, SPARE = Capabilities(), Capabilities(size=4, can_restore=False)
RESTORABLE = Capabilities(size=4, can_make_second=False)
ONLY_ONE = Capabilities(size=4, can_make_second=False, can_restore=False)


def place(capabilities, is_users=True, copies="auto", num_envs=4, factory=None, obstacle=""):
    config = replace(Config(), {"eval.copies": copies, "rollout.num_envs": num_envs})
    task = SimpleNamespace(capabilities=capabilities, is_users=is_users, factory=factory, shared=())
    placement = choose_placement(config, task, obstacle)
    return "separate" if placement.is_separate else "nowhere" if placement.obstacle else "training"


@pytest.mark.parametrize(
    ("capabilities", "given", "expected"),
    [
        (SINGLE, {}, "separate"),
        (SINGLE, {"num_envs": 1}, "training"),
        (SINGLE, {"num_envs": 1, "obstacle": "it drifts"}, "nowhere"),
        (SINGLE, {"num_envs": 1, "copies": "separate"}, "separate"),
        (SINGLE, {"num_envs": 1, "is_users": False}, "separate"),
        (SINGLE, {"copies": "training", "is_users": False}, "training"),
        (SINGLE, {"copies": "separate", "factory": Instance(object())}, "training"),
        (ENVPOOL, {"copies": "training", "is_users": False}, "separate"),
        (SPARE, {}, "separate"),
        (SPARE, {"copies": "training"}, "nowhere"),
        (RESTORABLE, {"obstacle": "a callback may use it"}, "training"),
        (ONLY_ONE, {}, "nowhere"),
        (ONLY_ONE, {"copies": "separate"}, "separate"),
    ],
)
def test_the_place(capabilities, given, expected):
    assert place(capabilities, **given) == expected
