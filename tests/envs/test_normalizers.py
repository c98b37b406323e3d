"""Running statistics around one environment are refused by name, and other wrappers are not."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward
from helpers import plan
from toys import Match

import outrider
from outrider.api import check
from outrider.envs.normalizers import refuse_normalizers


class Smoothing(gym.ObservationWrapper):
    a, b = 0.0, 1.0

    def observation(self, x):
        self.a, self.b = 0.999 * self.a + 0.001 * x, 0.999 * self.b + 0.001 * (x - self.a) ** 2
        return np.clip((x - self.a) / np.sqrt(self.b), -10, 10)


class Centring(gym.ObservationWrapper):
    total = seen = 0

    def observation(self, x):
        self.total, self.seen = self.total + x, self.seen + 1
        return x - self.total / self.seen


class Peak(gym.RewardWrapper):
    peak = 1.0

    def reward(self, reward):
        self.peak = max(self.peak, abs(reward))
        return reward / self.peak


class Seldom(gym.ObservationWrapper):
    """Refreshes its statistics after each 500 observations."""

    def __init__(self, env, is_frozen=False):
        super().__init__(env)
        self.seen, self.std, self.is_frozen = [], 1.0, is_frozen

    def observation(self, x):
        self.seen.append(x)
        if len(self.seen) % 500 == 0 and not self.is_frozen:
            self.std = np.std(self.seen)
        return x / self.std


class SelfSmoothing(Match):
    var = 1.0

    def observe(self):
        self.var += 0.01 * (np.var(super().observe()) - self.var)
        return np.float32(super().observe() / np.sqrt(self.var))


class Mine(NormalizeReward):
    pass


class Holder(gym.Env):
    def __init__(self, wrapper):
        self.inner = wrapper(Match())
        self.observation_space, self.action_space = Match().observation_space, Match.action_space

    def reset(self, *, seed=None, options=None):
        return self.inner.reset(seed=seed)

    def step(self, action):
        return self.inner.step(action)


class SelfScaling(Match):
    def __init__(self):
        super().__init__()
        self.moments = gym.wrappers.utils.RunningMeanStd(shape=(3,))

    def observe(self):
        self.moments.update(super().observe()[None])
        return np.float32(super().observe() - self.moments.mean)


def registered():
    spec = gym.envs.registration.WrapperSpec("N", "gymnasium.wrappers:NormalizeReward", {})
    if "Normalized-v0" not in gym.registry:
        gym.register("Normalized-v0", "toys:Match", additional_wrappers=(spec,))
    return plan("Normalized-v0")


@pytest.mark.parametrize(
    ("planned", "name"),
    [
        (lambda: plan(Match, wrapper=NormalizeObservation), "NormalizeObservation"),
        (lambda: plan(lambda: NormalizeReward(gym.make("CartPole-v1"))), "NormalizeReward"),
        (lambda: plan(gym.wrappers.TimeLimit(Mine(Match()), 9)), "Mine"),
        (registered, "NormalizeReward"),
        (lambda: plan(lambda: Holder(NormalizeObservation)), "NormalizeObservation"),
        (lambda: plan(lambda: Holder(Smoothing)), "Smoothing"),
        (lambda: plan(Match, wrappers=[Centring, Annealing]), "Centring"),
        (lambda: plan("CartPole-v1", wrapper=Peak), "Peak"),
        (lambda: plan(Match, wrapper=Seldom), "Seldom"),
        (lambda: plan(SelfSmoothing), "SelfSmoothing"),
        (lambda: plan(SelfScaling), "RunningMeanStd"),
    ],
)
def test_running_statistics_are_refused_wherever_they_sit(planned, name):
    with pytest.raises(outrider.UsageError, match=f"^{name} normalises.*Remove it or freeze"):
        refuse_normalizers(planned().task)


class Annealing(gym.RewardWrapper):
    steps = 0

    def reward(self, reward):
        self.steps += 1
        return reward + 0.9**self.steps


class Levelling(gym.Wrapper):
    """Shrinks the rewards each time that the returns have been good."""

    level, average = 0, 0.0

    def reset(self, **kwargs):
        self.level += self.average > 1
        return super().reset(**kwargs)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.average += 0.1 * (reward - self.average)
        return observation, reward / (1 + self.level), *rest


class Wealth(gym.ObservationWrapper):
    wealth = 0.0

    def observation(self, x):
        self.wealth += x[0]
        return x + self.wealth


class Noisy(gym.ObservationWrapper):
    def observation(self, x):
        return x + np.random.default_rng().normal(size=3)


class Monitoring(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = gym.wrappers.utils.RunningMeanStd(shape=(3,))

    def observation(self, x):
        self.moments.update(x[None])
        return x


def frozen(env):
    env = NormalizeObservation(env)
    env.update_running_mean = False
    return env


class Randomized(gym.RewardWrapper):
    """Divides by a number of each episode's own."""

    def reset(self, **kwargs):
        outcome = super().reset(**kwargs)
        self.sigma = self.np_random.uniform(1, 2)
        return outcome

    def reward(self, reward):
        return (1 + reward) / self.sigma


def frozen_by_hand(env):
    return Seldom(env, is_frozen=True)


HARMLESS = [frozen, frozen_by_hand, Randomized, Annealing, Levelling, Wealth, Noisy, Monitoring]


@pytest.mark.parametrize("wrapper", [*HARMLESS, gym.wrappers.RecordEpisodeStatistics])
def test_other_wrappers_pass(wrapper):
    refuse_normalizers(plan(Match, wrapper=wrapper).task)


def test_the_made_up_data_leaves_no_trace_in_an_instance():
    refuse_normalizers(plan(env := Levelling(Match())).task)
    assert (env.level, env.average < 1, "step" in vars(env.unwrapped)) == (0, True, False)


def test_check_reports_them():
    findings = check(lambda: Smoothing(Match()))
    assert any(each.level == "problem" and "Smoothing" in each.text for each in findings)
