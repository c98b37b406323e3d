"""Random play finds the size of a useful action, and leaves a sound scale alone."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from helpers import plan, saved, train
from toys import Toy

import outrider
from outrider.errors import UsageError


class Dial(Toy):
    """Each action pays most at its `size`, with the sign that the observation shows."""

    def __init__(self, bound, size, noise=0.0):
        self.size, self.noise = np.array(size), noise
        self.action_space = spaces.Box(-bound, bound, self.size.shape)
        self.largest = 0

    def begin(self):
        self.sign = self.np_random.choice([-1, 1])

    def observe(self):
        return np.float32([self.sign])

    def outcome(self, action):
        reward = np.exp(-np.square(action / self.size - self.sign)).sum()
        self.begin()
        return reward + self.noise * np.random.default_rng().normal(), self.t == 8, False


class Orders(Toy):
    """Up to 100 can be ordered, about 15 are sold, and the rest spoils."""

    action_space = spaces.Box(0, 100, (1,))

    def outcome(self, action):
        return 3 * min(action[0], self.np_random.poisson(15)) - action[0], self.t == 30, False


def scales(env, **settings):
    return plan(env, **settings).task.spaces().actions.scales


@pytest.mark.parametrize(
    ("bound", "size", "noise"),
    [(np.inf, [500], 0), (5, [0.005], 0), (1e6, [0.3, 2000], 0), (1000, [3], 0.02)],
)
def test_each_action_gets_a_scale_near_its_useful_size(bound, size, noise):
    ratios = scales(lambda: Dial(bound, size, noise)) / size
    assert ((ratios > 1 / 5) & (ratios < 5)).all()


def test_a_vector_and_a_one_sided_action_get_one_too():
    assert 1 < scales(lambda: SyncVectorEnv([lambda: Dial(1000, [3])] * 4)) < 15
    assert 7 < scales(Orders) < 25


@pytest.mark.parametrize(("bound", "size"), [(1, [1]), (1, [0.1]), (100, [60]), (np.inf, [2])])
def test_bounds_that_are_near_the_scale_stay(bound, size):
    assert plan(lambda: Dial(bound, size)).config.env.action_scale is None


class Cart(Toy):
    """A force moves it toward the middle, which pays long after the effort is paid for."""

    def __init__(self, bound, dt, spread):
        self.action_space, self.dt, self.spread = spaces.Box(-bound, bound, (1,)), dt, spread

    def begin(self):
        self.x, self.v = 1 - self.spread * self.np_random.random(), 0

    def outcome(self, action):
        self.v += self.dt * action[0]
        self.x += self.dt * self.v
        return -(self.x**2) - action[0] ** 2, False, self.t == 500


@pytest.mark.parametrize("bound", [1, 1000])
@pytest.mark.parametrize(("dt", "spread"), [(0.01, 2), (0.05, 2), (0.02, 0)])
def test_effort_that_pays_later_does_not_shrink_the_scale_to_nothing(bound, dt, spread):
    assert 0.2 < scales(lambda: Cart(bound, dt, spread)) < 4  # the best force is about -x


def test_larger_actions_are_not_tried_unless_they_pay():
    tried = []

    class Unmoved(Dial):
        def outcome(self, action):
            tried.append(abs(action).max())
            return 0.0, self.t == 8, False

    assert scales(lambda: Unmoved(np.inf, [1])) == 1
    assert 0.9 < max(tried) <= 1


def test_the_scale_is_announced_saved_inherited_and_overridden():
    def env():
        return Dial(np.inf, [500, 1])

    run = train(env)
    large, small = saved(run)["config"]["env.action_scale"]
    assert large > 100 and small == 1
    assert f"+/- {large:g}; --env.action-scale" in (run.dir / "console.log").read_text()
    assert abs(outrider.load(run).predict(np.ones((50, 1)))[0][:, 0]).max() > 100
    assert scales(lambda: Dial(np.inf, [1, 1]), init_from=run.dir).tolist() == [large, small]
    assert scales(env, **{"env.action_scale": 2.5}).tolist() == [2.5, 2.5]
    with pytest.raises(UsageError, match="one for each of the 2 continuous actions"):
        plan(env, **{"env.action_scale": "1,2,3"})
