"""Where EnvPool's task is not Gymnasium's, `auto` corrects it or takes Gymnasium's.

Each test also holds that the difference is still there, so that an upgrade which mends it fails.
"""

import cv2
import envpool
import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_run, envs_of, random_steps, train

from outrider import UsageError
from outrider.envs.families import layouts
from outrider.envs.families.minigrid import BOX, ObstructedMaze
from outrider.envs.finding import find_task, notices_of_id
from outrider.settings.task import EnvSettings

pytestmark = pytest.mark.filterwarnings("ignore:.*(precision lowered|out of date)")
CROWDED = 1741  # a seed on which the agent of SynthS5R2 would face an object wherever it stood


def task_of(env_id, **settings):
    return find_task(EnvSettings(id=env_id, **settings))


def seen(env_id, name, count=8, steps=10, **settings):
    with envs_of(env_id, count, max_episode_steps=steps // 2, **settings) as envs:
        played = [step for step, _ in random_steps(envs, steps)]
    batches = [each for step in played for each in (step.observations, step.final_obs) if each]
    return np.concatenate([batch[name] for batch in batches])


@pytest.mark.parametrize("env", ["2Dlh-v0", "2Dlhb-v1"])
def test_obstructedmazes_boxes_have_gymnasiums_colour(env, monkeypatch):
    def colours(**settings):
        cells = seen(f"MiniGrid-ObstructedMaze-{env}", "image", **settings).transpose(0, 2, 3, 1)
        return set(cells[cells[..., 0] == BOX][:, 1]), cells[cells[..., 0] != BOX].tolist()

    ours, theirs = colours(), colours(backend="gymnasium")
    monkeypatch.delattr(ObstructedMaze, "pool_observations")
    uncorrected = colours()
    assert task_of(f"MiniGrid-ObstructedMaze-{env}").backend == "envpool"
    assert ours[0] == theirs[0] != uncorrected[0]
    assert ours[1] == uncorrected[1]


@pytest.mark.parametrize("version", [0, 1])
def test_obstructedmaze_full_starts_in_the_middle_room(version, monkeypatch):
    def rooms(**settings):
        family = task_of(f"MiniGrid-ObstructedMaze-Full-v{version}", **settings).family
        pool_id, options = family.pool_task()
        pool = envpool.make_gymnasium(pool_id, **options, num_envs=8, num_threads=1)
        return {tuple(place) for place in pool.reset()[1]["agent_pos"] // 5}

    with task_of(f"MiniGrid-ObstructedMaze-Full-v{version}", backend="gymnasium").make() as plain:
        assert rooms() == {plain.unwrapped.agent_room}
        monkeypatch.delattr(ObstructedMaze, "pool_task")
        assert rooms() != {plain.unwrapped.agent_room}


@pytest.mark.parametrize("env", ["Humanoid-v4", "HumanoidStandup-v4"])
def test_humanoids_feel_their_contacts(env):
    def forces(**settings):
        return seen(env, "observation", 1, 40, **settings)[:, -84:].any()

    assert task_of(env).backend == "envpool"
    assert (
        forces()
        and forces(backend="gymnasium")
        and not forces(backend="envpool", kwargs={"post_constraint": False})
    )


@pytest.mark.parametrize(
    "env",
    [
        "MiniGrid-ObstructedMaze-1Dlhb-v0",
        "MiniGrid-MultiRoom-N2-S4-v0",
        "BabyAI-SynthS5R2-v0",
        "BabyAI-MiniBossLevel-v0",
        "ALE/Pacman-v5",
        "AirRaidNoFrameskip-v4",
        "CarRacing-v3",
        "Taxi-v3",
    ],
)
def test_auto_avoids_a_flaw_and_whoever_asks_for_it_is_told(env):
    assert task_of(env).backend == "gymnasium"
    (notice,) = notices_of_id(task_of(env, backend="envpool"))
    assert "is not Gymnasium's" in notice


def test_envpools_smallest_obstructedmaze_is_too_large():
    pool = envpool.make_gymnasium("MiniGrid-ObstructedMaze-1Dl-v0")
    pool.reset()
    with task_of("MiniGrid-ObstructedMaze-1Dl-v0").make() as plain:
        assert (pool.debug_states()[0].width, plain.unwrapped.width) == (16, 11)


def test_envpool_shows_only_the_first_210_rows_of_a_screen():
    with task_of("ALE/Adventure-v5").make() as plain:
        whole = plain.reset(seed=0)[0]
        top = plain.unwrapped.ale.getScreenGrayscale()[:210]
    with envs_of("ALE/Adventure-v5", backend="envpool") as envs:
        frame = envs.observations["observation"][0].astype(int)
    shrunk = cv2.resize(top, (84, 84), interpolation=cv2.INTER_AREA)
    assert abs(frame - shrunk).mean() < 1 < 10 < abs(frame - whole).mean()


def test_taxi_v3_has_its_mask():
    assert "action_mask" not in envpool.make_gymnasium("Taxi-v3").reset()[1]
    assert task_of("Taxi-v3").masked
    assert_same_run(train("Taxi-v3", "old"), train("Taxi-v4", "new"))


@pytest.mark.parametrize("is_factory", [False, True])
def test_a_crowded_room_is_laid_out_again(is_factory, monkeypatch):
    monkeypatch.setattr(layouts, "MAX_DRAWS", 20_000)
    name = "minigrid:BabyAI-SynthS5R2-v0"
    task = find_task(EnvSettings(id=name), (lambda: gym.make(name)) if is_factory else None)
    with task.make() as env, gym.make(name) as bare:
        first, again = (env.reset(seed=CROWDED)[0] for _ in range(2))
        assert first["mission"] == again["mission"] and (first["image"] == again["image"]).all()
        env.reset(seed=0), bare.reset(seed=0)
        assert env.unwrapped.grid == bare.unwrapped.grid
        monkeypatch.setattr(layouts, "ATTEMPTS", 1)
        with pytest.raises(UsageError, match="no layout"):
            env.reset(seed=CROWDED)


def test_a_level_that_has_no_layout_is_refused(monkeypatch):
    monkeypatch.setattr(layouts, "MAX_DRAWS", 5000)
    with pytest.raises(UsageError, match=r"no layout.*--env-kwargs"):
        task_of("BabyAI-GoToLocal-v0", kwargs={"room_size": 4, "num_dists": 30})


def test_minigrid_lacks_its_wfc_patterns():
    with pytest.raises(UsageError, match=r"lacks its file.*--backend envpool"):
        task_of("MiniGrid-WFC-MazeSimple-v0", backend="gymnasium")
