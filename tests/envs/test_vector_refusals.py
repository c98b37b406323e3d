"""A vector that would give false scores, or an agent that cannot be saved, is refused by name."""

from contextlib import closing, nullcontext
from functools import partial

import envpool
import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from gymnasium.wrappers import vector as wrappers
from gymnasium.wrappers.utils import RunningMeanStd
from helpers import summary, train
from stable_baselines3.common.atari_wrappers import ClipRewardEnv
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecMonitor, VecNormalize
from vectors import Ladder, sb3, sync

import outrider
from outrider import UsageError
from outrider.envs.finding import find_task
from outrider.envs.vector_refusals import refuse_vector
from outrider.settings.task import EnvSettings
from outrider.system.references import Instance


def assert_verdict(make, culprit):
    with (
        closing(
            find_task(EnvSettings(id="toy"), make if callable(make) else Instance(make))
        ) as task,
        pytest.raises(UsageError, match=culprit) if culprit else nullcontext(),
    ):
        refuse_vector(task)


class Peak(gym.vector.VectorObservationWrapper):
    top = 1.0

    def observations(self, observations):
        self.top = max(self.top, observations.max())
        return observations / self.top


class Watching(Peak):
    def observations(self, observations):
        super().observations(observations)
        return observations / 6


class Softened(VecEnvWrapper):
    usual = 1.0

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        seen, rewards, *rest = self.venv.step_wait()
        self.usual += 0.01 * (np.abs(rewards).mean() - self.usual)
        return seen, rewards / self.usual, *rest


class Centring(gym.vector.VectorRewardWrapper):
    seen, usual = 0, 0.0

    def rewards(self, rewards):
        self.seen += 1
        self.usual += (rewards.mean() - self.usual) / self.seen
        return rewards - self.usual


class Mine(wrappers.NormalizeReward):
    pass


class Standardizing(gym.vector.SyncVectorEnv):
    def __init__(self):
        super().__init__([Ladder] * 2)
        self.seen = RunningMeanStd(shape=(2,))

    def step(self, actions):
        seen, *rest = super().step(actions)
        self.seen.update(seen)
        return seen - self.seen.mean, *rest


def normalized():
    return gym.wrappers.NormalizeObservation(Ladder())


CASES = [
    (lambda: VecMonitor(VecNormalize(sb3(2))), "VecNormalize normalises"),
    (lambda: VecNormalize(sb3(2), training=False), "VecNormalize scales the rewards"),
    (lambda: VecNormalize(sb3(2), training=False, norm_reward=False), None),
    (
        lambda: wrappers.RecordEpisodeStatistics(wrappers.NormalizeObservation(sync(2))),
        "NormalizeO",
    ),
    (lambda: Mine(sync(2)), "Mine scales"),
    (lambda: Peak(sync(2)), "Peak normalises"),
    (lambda: Softened(sb3(2)), "Softened normalises"),
    (lambda: Centring(sync(2)), "Centring normalises"),
    (Standardizing, "RunningMeanStd"),
    (lambda: Watching(sync(2)), None),
    (lambda: sync(2, env=normalized), "NormalizeObservation"),
    (lambda: sb3(2, env=normalized), "NormalizeObservation"),
    (lambda: gym.vector.AsyncVectorEnv([normalized], context="fork"), "NormalizeObservation"),
    (lambda: SubprocVecEnv([normalized], "fork"), "NormalizeObservation"),
    (lambda: SubprocVecEnv([Ladder], "fork"), None),
    (lambda: sb3(2, env=lambda: ClipRewardEnv(Ladder())), "clip_reward=False"),
]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("make", "culprit"), CASES)
def test_running_statistics_are_found_wherever_they_sit(make, culprit):
    assert_verdict(make, culprit)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_atari_vector_must_score_whole_unclipped_games():
    ale = partial(AtariVectorEnv, "asterix", 1, img_height=8, img_width=8)
    assert_verdict(lambda: ale(), "with reward_clipping=False.")
    assert_verdict(lambda: ale(reward_clipping=False, episodic_life=True), "with episodic_life=")
    assert_verdict(lambda: ale(reward_clipping=False), None)
    assert_verdict(ale(reward_clipping=False), None)
    assert_verdict(ale(reward_clipping=False, episodic_life=True), "with episodic_life=")
    assert_verdict(lambda: envpool.make_gymnasium("Pong-v5", reward_clip=True), "reward_clip=")


def test_only_a_new_run_is_refused():
    run = train(lambda: sync(4), total_steps=64)
    make = lambda: Peak(sync(4))  # noqa: E731
    assert summary(outrider.resume(run, env=make, total_steps=128, quiet=True))["steps"] == 128
    with pytest.raises(UsageError, match="Peak"):
        train(make, "new")
