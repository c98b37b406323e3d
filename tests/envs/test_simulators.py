"""What the code relies on in the real simulators, so that an upgrade which changes it fails."""

import cv2
import envpool
import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_identical, envs_of, random_steps, trainer_for

from outrider import RunError
from outrider.envs.families.carracing import FIVE_ACTIONS
from outrider.envs.finding import find_task
from outrider.settings.task import EnvSettings

BACKENDS = ["envpool", "gymnasium"]
WALL, DOOR, GOAL, LOCKED = 2, 4, 8, 2  # MiniGrid's codes
pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")


def task_of(env_id, **settings):
    return find_task(EnvSettings(id=env_id, **settings))


def first_episode(envs, action):
    """Its length and its last step."""
    while True:
        step, games = envs.step(np.full((1, 1), action, np.float32))
        if games:
            return games[0].length, step


def test_envpool_resets_on_the_step_after_an_end_or_when_asked():
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=2)
    pool.reset()
    elapsed = [pool.step(np.zeros(2, int))[4]["elapsed_step"].tolist() for _ in range(4)]
    assert elapsed == [[1, 1], [2, 2], [0, 0], [1, 1]]
    assert pool.reset(np.array([1]))[1]["env_id"].tolist() == [1]
    assert pool.step(np.zeros(2, int))[4]["elapsed_step"].tolist() == [2, 1]


def test_envpool_gives_environment_i_the_seed_plus_i_unless_given_a_list():
    def firsts(seed):
        return envpool.make_gymnasium("CartPole-v1", num_envs=2, seed=seed).reset()[0]

    assert (firsts(0)[1] == firsts(1)[0]).all()
    assert (firsts([1, 0]) == firsts(0)[::-1]).all()


def test_a_termination_on_the_last_allowed_step_is_a_termination():
    def fall(**settings):
        with envs_of("CartPole-v1", backend="envpool", **settings) as envs:
            length, step = first_episode(envs, 0)
            return length, step.terminated[0]

    length, _ = fall()
    assert fall(max_episode_steps=length) == (length, True)
    assert fall(max_episode_steps=length - 1) == (length - 1, False)


@pytest.mark.parametrize(
    ("env", "actions"),
    [
        ("MiniGrid-Empty-5x5-v0", [[0], [7]]),
        ("MiniGrid-Empty-5x5-v0", [[0], [-1]]),
        ("MiniGrid-Empty-5x5-v0", [[0]]),
        ("Pendulum-v1", [[0], [np.nan]]),
    ],
)
def test_a_bad_action_never_reaches_envpool(env, actions):
    with envs_of(env, 2) as envs, pytest.raises(RunError, match="action"):
        envs.step(np.array(actions, np.float32))


@pytest.mark.parametrize(
    "env",
    [
        "MiniGrid-DoorKey-5x5-v0",
        "BabyAI-GoToLocal-v0",
        "ALE/Breakout-v5",
        "CarRacing-v3",
        "Hopper-v5",
        "Ant-v4",
        "Pendulum-v1",
        "Acrobot-v1",
        "LunarLander-v3",
        "BipedalWalker-v3",
    ],
)
def test_an_id_means_the_same_task_on_both_back_ends(env):
    pooled, plain = (task_of(env, backend=backend) for backend in BACKENDS)
    assert task_of(env).backend == ("gymnasium" if pooled.family.pool_flaw else "envpool")
    assert pooled.spaces().signature() == plain.spaces().signature()
    assert pooled.action_space == plain.action_space
    if not pooled.family.ends_itself and env != "CarRacing-v3":
        assert pooled.limit == plain.limit


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("env", "action", "limit"),
    [("MiniGrid-DoorKey-5x5-v0", 0, 250), ("BabyAI-Pickup-v0", 0, 576), ("Pendulum-v1", 0, 200)],
)
def test_a_registered_limit_truncates(env, action, limit, backend, capfd):
    with envs_of(env, backend=backend) as envs:
        length, step = first_episode(envs, action)
    assert (length, step.terminated[0]) == (limit, False)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("limit", [None, 30])
def test_minigrid_gives_the_same_steps_on_both_back_ends(limit):
    played = []
    for backend in BACKENDS:  # this task has one layout
        with envs_of("MiniGrid-Empty-5x5-v0", 3, backend=backend, max_episode_steps=limit) as envs:
            played.append([step for step, _ in random_steps(envs, 250)])
    for pooled, plain in zip(*played, strict=True):
        assert_identical(pooled.observations, plain.observations)
        assert_identical(pooled.final_obs, plain.final_obs)
        assert_identical([pooled.terminated, pooled.done], [plain.terminated, plain.done])
        np.testing.assert_allclose(pooled.rewards, plain.rewards, atol=1e-6)
    assert sum(step.rewards.sum() for step in played[0]) > 0


def is_cut_off(grid):
    """Whether walls part the doors and the goal from each other."""
    _, regions = cv2.connectedComponents((grid[..., 0] != WALL).astype(np.uint8), connectivity=4)
    return len(set(regions[np.isin(grid[..., 0], (DOOR, GOAL))])) > 1


def has_a_lock(grid):
    return ((grid[..., 0] == DOOR) & (grid[..., 2] == LOCKED)).any()


@pytest.mark.parametrize(
    ("env", "is_broken"),
    [("MiniGrid-MultiRoom-N6-v0", is_cut_off), ("BabyAI-ActionObjDoor-v0", has_a_lock)],
)
def test_tasks_that_envpool_lays_out_wrongly_run_on_gymnasium(env, is_broken):
    pool, task = envpool.make_gymnasium(env, num_envs=20, num_threads=1), task_of(env)
    pool.reset()
    grids = [np.reshape(e.grid, (e.width, e.height, 3)) for e in pool.debug_states()]
    assert any(map(is_broken, grids)), "EnvPool is mended, so use it again"
    assert (task.backend, task.family.preset) == ("gymnasium", "minigrid")
    with task.make() as plain:
        for seed in range(20):
            plain.reset(seed=seed)
            assert not is_broken(plain.unwrapped.grid.encode())


def test_an_id_that_envpool_lacks_runs_on_gymnasium():
    assert task_of("BabyAI-Unlock-v1").backend == "gymnasium"


@pytest.mark.parametrize(
    ("env", "sticky"), [("ALE/Pong-v5", 0.25), ("PongNoFrameskip-v4", 0), ("Pong-v5", 0)]
)
def test_sticky_actions_follow_the_id(env, sticky):
    assert task_of(env).family.pool_task()[1]["repeat_action_probability"] == sticky
    with task_of(env, backend="gymnasium").make() as plain:
        assert plain.unwrapped.ale.getFloat("repeat_action_probability") == sticky


def test_our_frame_stack_is_envpools():
    with trainer_for("ALE/Breakout-v5", num_envs=1, num_steps=120, encoder="mlp") as trainer:
        rollout, backend = trainer.collector.collect(), trainer.collector.envs.backend
        pool_id, options = backend.task.family.pool_task()
        options |= {"stack_num": 4, "seed": backend.seeds.integer(0, 1)}
    pool = envpool.make_gymnasium(pool_id, **options)
    assert rollout.terminated.any() and not rollout.ended.any()  # a life was lost on the way
    theirs = [pool.reset()[0], *(pool.step(each.int().numpy()[0])[0] for each in rollout.actions)]
    np.testing.assert_array_equal(rollout.observations()["observation"], np.vstack(theirs[:-1]))


@pytest.mark.parametrize("backend", BACKENDS)
def test_montezuma_reports_its_rooms(backend):
    with envs_of("ALE/MontezumaRevenge-v5", backend=backend, max_episode_steps=5) as envs:
        (game,) = [*random_steps(envs, 5)][-1][1]
    assert game.extras == {"rooms": 1, "room_ids": [1]}


def test_carracings_five_actions_are_gymnasiums():
    with gym.make("CarRacing-v3", continuous=False) as five, gym.make("CarRacing-v3") as free:
        for env in (five, free):
            env.reset(seed=0)
        for action in [3] * 8 + [1] * 4 + [2] * 4 + [0, 4]:
            assert (five.step(action)[0] == free.step(FIVE_ACTIONS[action])[0]).all()


def test_crafter_is_deterministic_and_reports_its_achievements():
    played = []
    for _ in range(2):
        with envs_of("CrafterReward-v1", kwargs={"length": 120}) as envs:
            played.append([*random_steps(envs, 125)])
    assert_identical(*([step.observations for step, _ in each] for each in played))
    step, (game,) = next(pair for pair in played[0] if pair[1])
    assert len(game.extras["achievements"]) == 22
    assert step.terminated[0] == (game.length < 120)


def test_crafter_without_reward_pays_nothing():
    with envs_of("CrafterNoReward-v1") as envs:
        assert not any(step.rewards.any() for step, _ in random_steps(envs, 100))
