"""Past a limit of size or nesting, the refusal is quick or the cost bounded."""

import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces
from helpers import TESTS, rows, train
from toys import Counting, Noise

import outrider
from outrider.envs.reading import MAX_INFO
from outrider.spaces.trees import MAX_DEPTH


def nest(depth, width=1):
    space = spaces.Discrete(2)
    for _ in range(depth):
        space = spaces.Dict({f"k{i}": space for i in range(width)})
    return space


def sprawling(side, depth, width):
    env = Counting()
    setattr(env, side, nest(depth, width))
    return env


def pass_each_limit():
    for side in ("observation_space", "action_space"):
        for depth, width in [(300, 1), (5000, 1), (40, 2), (1, 100_000)]:
            cause = "more than 64 deep" if width == 1 else "more than 10,000 parts"
            with pytest.raises(outrider.UsageError, match=f"{side}.*{cause}"):
                train(sprawling, env_kwargs={"side": side, "depth": depth, "width": width})

    huge = dict.fromkeys(range(10**6), 1.5) | {"is_success": True}
    huge |= {0: 10**400, 1: np.zeros(10**7), "achievements": huge}

    class Talkative(Counting):
        def info(self):
            return huge

    with pytest.warns(UserWarning, match="info has over 1,000 entries"):
        last = rows(train(Talkative, total_steps=64), "episodes")[-1]
    assert last["success"] is True
    sums = sum(key.endswith("_sum") for key in last)  # each entry is also logged as its sum
    assert MAX_INFO - 5 < len(last) - sums < MAX_INFO + 5
    assert MAX_INFO - 5 < sums <= MAX_INFO


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_limits_hold_under_a_cap_on_memory_and_time():
    script = f"""import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
sys.path[:0] = {[str(TESTS), str(TESTS / "spaces")]!r}
from test_space_limits import pass_each_limit
pass_each_limit()"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)


def test_the_deepest_spaces_train_and_load():
    space = nest(MAX_DEPTH)
    run = train(lambda: Noise(space, space), total_steps=16, num_envs=1)
    assert space.contains(outrider.load(run).predict(space.sample())[0])
