"""Compare the back ends on every id that `auto` sends to EnvPool and that Gymnasium has too.

Spaces, masks and step limits must be equal. A seed means another game on each back end, so play is
compared as two samples: each layout or short random game gives a set of measures, and a rank test
says which differ, as EnvPool's mean against Gymnasium's. Atari without its randomness is compared
step by step.
"""

import argparse
import faulthandler
import json
import re
import sys
import warnings
from collections import Counter
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import cv2
import envpool
import gymnasium as gym
import mujoco
import numpy as np
import records
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT, OBJECT_TO_IDX

from outrider.envs import envpool_backend
from outrider.envs.families import atari
from outrider.envs.families.minigrid import MiniGrid
from outrider.envs.families.spelling import newest, register_families
from outrider.envs.finding import family_of, find_task
from outrider.envs.opening import open_envs
from outrider.errors import UsageError
from outrider.settings.task import EnvSettings
from outrider.system.seeds import Purpose, Seeds

RESULT = Path(__file__).parent / "backends.json"
PACKAGES = ("envpool", "gymnasium", "ale-py", "minigrid", "mujoco")
CRITICAL_Z = 5  # chance gives this once in two million measures
HUNG_AFTER = 300  # seconds for one id
NO_LIMIT = 2**31 - 1  # as EnvPool says it
SEEDS = Seeds(0, Purpose.PROBE)


def pooled_tasks(pattern, flawed=False):
    """Those that `auto` gives to EnvPool, of which Gymnasium has some version."""
    register_families()
    names = {spec.name for spec in gym.registry.values()}
    games = {spec.name for spec in gym.registry.values() if spec.namespace == "ALE"}
    own = [e for e in envpool.list_all_envs() if e.rpartition("-v")[0] in names - games]
    for env_id in filter(re.compile(pattern).search, dict.fromkeys([*gym.registry, *own])):
        family = family_of(EnvSettings(id=env_id))[0]
        asked = family_of(EnvSettings(id=env_id, backend="envpool"))[0]
        if flawed and asked.pool_flaw and asked.pool_task()[0] in envpool.list_all_envs():
            family = asked
        if task := envpool_backend.find(family, None):
            yield task


def compare(pooled):
    """How a task on EnvPool differs from Gymnasium's, or from its successor if that is gone."""
    if pooled.family.is_atari:
        return compare_atari(pooled)
    if (env_id := pooled.family.id) == "CarRacing-v2":
        raise UsageError("Gymnasium has only -v3, which ends a lap by another rule.")
    other = env_id if env_id in gym.registry else newest(env_id)
    plain = find_task(EnvSettings(id=other, backend="gymnasium"))
    found = unequal(facts(pooled), facts(plain))
    if pooled.spaces().signature() != plain.spaces().signature():
        return found
    count, steps = (20, 4) if "CarRacing" in env_id else (24, 100)
    if isinstance(pooled.family, MiniGrid):
        found += unlike(pooled_layouts(pooled, 240), plain_layouts(plain, 60))
        count, steps = 20, 8
    return found + unlike(games(pooled, count, steps), games(plain, count, steps))


def facts(task):
    repeat = task.family.action_repeat if task.backend == "gymnasium" else 1  # it counts frames
    return {
        "spaces": task.spaces().signature(),
        "actions": task.action_space,
        "masked": task.masked,
        "step limit": min(task.limit or NO_LIMIT, NO_LIMIT) // repeat,
    }


def unequal(ours, theirs):
    return [f"{key}: {ours[key]} against {theirs[key]}" for key in ours if ours[key] != theirs[key]]


def unlike(ours, theirs):
    """The measures on which two samples differ, by Mann and Whitney's test. Absent means 0."""
    found, share = [], len(ours) * len(theirs) / (len(ours) + len(theirs) - 1)
    for name in sorted({name for each in (*ours, *theirs) for name in each}):
        values = np.array([each.get(name, 0) for each in (*ours, *theirs)], float)
        _, index, ties = np.unique(values.round(4), return_inverse=True, return_counts=True)
        ranks = (ties.cumsum() - ties / 2)[index]
        excess = (ranks[: len(ours)] - ranks.mean()).sum()
        if abs(excess) > CRITICAL_Z * ranks.std() * share**0.5:
            means = values[: len(ours)].mean(), values[len(ours) :].mean()
            found.append("{}: {:.4g} against {:.4g}".format(name, *means))
    return found


def games(task, count, steps):
    """The ranges of observations and rewards in the first steps of `count` random games."""
    rng, rewards, ends = np.random.default_rng(0), [], []
    with closing(open_envs(task, count, SEEDS)) as envs:
        seen = [envs.reset()]
        for _ in range(steps):
            masks = envs.observations.get("action_mask")
            step, _ = envs.step(envs.spaces.actions.sample(rng, count, masks))
            seen.append(step.observations)
            rewards.append(step.rewards)
            ends.append(step.terminated)
    rewards, ends = np.array(rewards), np.array(ends, float)
    series = {"reward": rewards, "final reward": rewards * ends, "termination": ends}
    for field in (field for field in task.spaces().fields if field.kind != "text"):
        values = np.array([each[field.name] for each in seen], float).reshape(steps + 1, count, -1)
        values = values.mean(axis=2, keepdims=True) if field.is_spatial else values
        series |= {f"{field.name}[{i}]": values[..., i] for i in range(values.shape[2])}
    measures = {}
    for name, x in series.items():
        ranges = {"first": x[0], "least": x.min(0), "mean": x.mean(0), "greatest": x.max(0)}
        measures |= {f"{which} {name}": values for which, values in ranges.items()}
    return [{name: values[i] for name, values in measures.items()} for i in range(count)]


def pooled_layouts(task, count):
    pool_id, options = task.family.pool_task()
    pool = envpool.make_gymnasium(pool_id, **options, num_envs=count, num_threads=1)
    first, states = pool.reset()[0], pool.debug_states()
    grids = np.array([np.reshape(e.grid, (e.width, e.height, 3)) for e in states], np.uint8)
    read = task.family.pool_observations({**first, "image": grids})  # with any correction
    layouts = zip(states, read["image"], read["mission"], strict=True)
    return [layout(state, grid, mission.decode()) for state, grid, mission in layouts]


def plain_layouts(task, count):
    with task.make() as env:
        level, missions = env.unwrapped, (env.reset(seed=i)[0]["mission"] for i in range(count))
        return [layout(level, level.grid.encode(), mission) for mission in missions]


def layout(level, grid, mission):
    """What a whole grid holds, the words of its mission, and where the agent starts."""
    measures = Counter(f"word {word!r}" for word in mission.split())
    measures.update(width=grid.shape[0], height=grid.shape[1], limit=level.max_steps)
    measures.update(x=level.agent_pos[0], y=level.agent_pos[1], direction=level.agent_dir)
    floor = (grid[..., 0] != OBJECT_TO_IDX["wall"]).astype(np.uint8)
    measures.update(regions=cv2.connectedComponents(floor, connectivity=4)[0] - 1)
    codes, counts = np.unique(grid.reshape(-1, 3) @ (100, 10, 1), return_counts=True)
    for code, n in zip(codes.tolist(), counts.tolist(), strict=True):
        kind, colour = IDX_TO_OBJECT[code // 100], IDX_TO_COLOR[code // 10 % 10]
        measures.update({kind: n, f"{colour} {kind}": n, f"{kind} in state {code % 10}": n})
    return measures


def compare_atari(pooled, steps=60):
    """A NoFrameskip id is the ALE/ game with other options, so only the ALE/ one is played."""
    pool_id, options = pooled.family.pool_task()
    config, theirs = envpool.make_spec(pool_id, **options).config, gym.spec(pooled.family.id).kwargs
    ours = {
        "game": config.task,
        "repeat_action_probability": config.repeat_action_probability,
        "full_action_space": config.full_action_space,
        "max_num_frames_per_episode": config.max_episode_steps * config.frame_skip,
    }
    found = unequal(ours, theirs)
    if not pooled.family.id.startswith("ALE/"):
        return found
    task, rng = pooled.with_settings(EnvSettings(sticky_actions=0)), np.random.default_rng(0)
    with (
        mock.patch.object(atari, "NOOP_MAX", 1),
        closing(open_envs(task, 1, SEEDS)) as envs,
        task.make() as env,
    ):
        found += unequal({"actions": task.action_space}, {"actions": env.action_space})
        envs.reset(), env.reset()
        for number in range(steps):
            action = rng.integers(env.action_space.n)
            step, _ = envs.step(np.full((1, 1), action, np.float32))
            frame, reward, terminated, _, info = env.step(action)
            ours = {"reward": step.rewards[0], "end": step.terminated[0], "pixels off": 0}
            off = (abs(step.observations["observation"] - frame.astype(int)) > 1).sum()
            theirs = {"reward": reward, "end": terminated, "pixels off": 0 if terminated else off}
            found += unequal({**ours, "lives": step.signals["lives"][0]}, theirs | info)
            if found or terminated:
                return [f"step {number}, {each}" for each in found]
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "ids", nargs="?", default="", help="a regular expression; nothing is stored"
    )
    parser.add_argument("--flawed", action="store_true", help="also the ids known to differ")
    pattern, flawed = vars(parser.parse_args()).values()
    warnings.simplefilter("ignore")
    gym.logger.min_level = gym.logger.ERROR
    mujoco.set_mju_user_warning(lambda message: None)
    commit, same, different, incomparable = records.current_commit(), Counter(), {}, {}
    for task in pooled_tasks(pattern, flawed):
        print(f"{task.family.id:60}", end="\r", file=sys.stderr)
        faulthandler.dump_traceback_later(HUNG_AFTER, exit=True)  # also from a loop in C++
        try:
            if found := compare(task):
                different[task.family.id] = found
            else:
                same[type(task.family).__name__] += 1
        except UsageError as error:
            incomparable[task.family.id] = re.sub(r"\S+/site-packages/", "", str(error))
    versions = {package: version(package) for package in PACKAGES}
    result = {"command": "make bench-backends", "commit": commit, "versions": versions}
    result |= {"same": same, "different": different}
    print(text := json.dumps({**result, "incomparable": incomparable}, indent=2))
    if not (pattern or flawed):
        RESULT.write_text(text + "\n")
    sys.exit(bool(different))
