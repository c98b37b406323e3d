"""However an id is spelled it means one task, and its keywords are obeyed or remarked on."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import envs_of, plan, random_steps, train, untimed

from outrider import UsageError
from outrider.envs.finding import find_task, notices_of_id
from outrider.settings.task import EnvSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*(precision lowered|out of date|Overriding)")
PONG = "ALE/Pong-v5"


def task_of(env_id, **settings):
    return find_task(EnvSettings(id=env_id, **settings))


def traits(task):
    return type(task.family), task.family.id, task.family.preset, task.spaces().signature()


@pytest.fixture
def module_with(tmp_path):
    """Makes a user's file. What it registers is gone after the test."""

    def write(source):
        (file := tmp_path / "mine.py").write_text(f"import gymnasium as gym\n{source}\n")
        return file

    task_of(PONG, backend="gymnasium")  # a module registers only when it is first imported
    before = dict(gym.registry)
    yield write
    gym.registry.clear()
    gym.registry.update(before)


@pytest.mark.parametrize(
    ("spelled", "plain"),
    [
        ("ale_py:ALE/Pong-v5", PONG),
        ("ALE/Pong", PONG),
        ("ale_py:ALE/MontezumaRevenge", "ALE/MontezumaRevenge-v5"),
        ("ale_py:PongNoFrameskip", "PongNoFrameskip-v4"),
        ("CartPole", "CartPole-v1"),
        ("gymnasium:CartPole", "CartPole-v1"),
        ("gymnasium.envs.mujoco:Hopper-v4", "Hopper-v4"),
        ("gymnasium:CarRacing-v3", "CarRacing-v3"),
        ("gymnasium:FrozenLake", "FrozenLake-v1"),
        ("minigrid:MiniGrid-Empty-5x5-v0", "MiniGrid-Empty-5x5-v0"),
        ("MiniGrid-ObstructedMaze-2Dlhb", "MiniGrid-ObstructedMaze-2Dlhb-v1"),
    ],
)
def test_a_spelling_is_the_plain_id(spelled, plain):
    one, other = plan(spelled), plan(plain)
    assert traits(one.task) == traits(other.task)
    assert (one.task.backend, one.config.preset) == (other.task.backend, other.config.preset)


def test_a_spelling_gives_the_same_run_and_says_which_version():
    assert untimed(train("CartPole", "short")) == untimed(train("CartPole-v1", "plain"))
    assert "CartPole is read as CartPole-v1." in Path("short/console.log").read_text()
    assert not [*notices_of_id(task_of("gymnasium:CartPole-v1"))]


def test_a_users_module_keeps_the_family_and_what_it_registers(module_with):
    file = module_with(
        "gym.register('CartPole-v1', gym.spec('CartPole-v1').entry_point, max_episode_steps=7)\n"
        "gym.register('Hopper-v5', 'toys:Match')\ngym.register('Own-v2', 'toys:Match')"
    )
    assert traits(task_of(f"{file}:ALE/Pong")) == traits(task_of(PONG))
    shortened = task_of(f"{file}:CartPole-v1")
    assert (shortened.limit, shortened.family.preset) == (7, "classic")
    assert traits(task_of(f"{file}:Hopper-v5"))[2:] == traits(task_of(f"{file}:Own"))[2:]


@pytest.mark.parametrize(
    ("env", "settings", "frames"),
    [
        (PONG, {"kwargs": {"frameskip": 2}}, {2}),
        (PONG, {"kwargs": {"frameskip": [2, 4]}}, {2, 3}),
        (PONG, {"kwargs": {"obs_type": "ram"}}, {4}),
        ("PongNoFrameskip-v4", {"kwargs": {"frameskip": 1}}, {1}),
    ],
)
def test_atari_obeys_frameskip(env, settings, frames):
    with envs_of(env, **settings) as envs:
        ale = envs.backend.envs[0].unwrapped.ale
        numbers = [ale.getEpisodeFrameNumber() for _ in random_steps(envs, 20)]
    assert set(np.diff(numbers)) == frames


def test_atari_gives_its_ram_and_trains_on_it():
    with envs_of(PONG, kwargs={"obs_type": "ram"}) as envs:
        ram = envs.backend.envs[0].unwrapped.ale.getRAM()
        assert envs.observations["observation"].tolist() == [ram.tolist()]
    run = train(PONG, env_kwargs={"obs_type": "ram"}, num_envs=1, total_steps=32)
    assert len(untimed(run)) == 2


def test_a_game_without_a_noop_among_its_actions_still_begins_with_some():
    with task_of("ALE/Backgammon-v5", backend="gymnasium").make() as env:
        frames = {env.reset(seed=seed)[1]["episode_frame_number"] for seed in range(2)}
        assert env.unwrapped.ale.getEpisodeFrameNumber() > max(frames)


def test_atari_takes_continuous_actions():
    with envs_of(PONG, kwargs={"continuous": True, "obs_type": "grayscale"}) as envs:
        *_, (step, _) = random_steps(envs, 3)
    assert envs.spaces.actions.num_continuous == 3
    assert step.observations["observation"].shape[-2:] == (84, 84)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        (PONG, {"kwargs": {"obs_type": "rgb"}}, "grey frames"),
        (PONG, {"kwargs": {"repeat_action_probability": 0}, "sticky_actions": 0.5}, "replaces"),
        ("CartPole-v1", {"kwargs": {"max_episode_steps": 9}, "max_episode_steps": 5}, "replaces"),
        ("CartPole-v1", {"kwargs": {"seed": 3}, "backend": "envpool"}, "seed in --env-kwargs"),
        ("highway-v0", {}, "MODULE:highway-v0"),
    ],
)
def test_what_is_not_as_it_seems_is_said(env, settings, words):
    (notice,) = notices_of_id(task_of(env, **settings))
    assert words in notice


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Hopper-v3", {}, "Use Hopper-v5, or train with --backend envpool"),
        ("gymnasium:Ant-v2", {}, r"Use Ant-v5\.$"),
        ("Pusher-v4", {"backend": "gymnasium"}, "mujoco<3.*Use Pusher-v5"),
        ("GymV26Environment-v0", {}, "pip install"),
        (PONG, {"kwargs": {"sound_obs": True}}, "Remove sound_obs"),
        (PONG, {"kwargs": {"frameskip": 0}}, "positive.*--env-kwargs"),
        (PONG, {"kwargs": {"mode": 99}}, "mode.*--env-kwargs"),
        (PONG, {"kwargs": {"difficulty": 99}}, "ifficulty.*--env-kwargs"),
        (PONG, {"kwargs": {"stack_num": 4}, "backend": "envpool"}, "Remove stack_num"),
    ],
)
def test_what_cannot_be_made_has_a_remedy(env, settings, message):
    with pytest.raises(UsageError, match=message):
        task_of(env, **settings)


@pytest.mark.parametrize(
    ("env", "module"),
    [("PandaReach-v3", "MODULE"), ("gym_foo/Bar-v0", "gym_foo"), ("FlappyBird", "MODULE")],
)
def test_a_third_partys_id_asks_for_its_module(env, module):
    with pytest.raises(UsageError, match=f"{module}:{env}") as error:
        task_of(env)
    assert "Did you mean" not in str(error.value)
