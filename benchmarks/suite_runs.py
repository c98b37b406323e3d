"""One run of the suite, by Outrider or by Stable-Baselines3, on one thread.

Each returns the last checkpoint's `score` on new episodes, the CPU `seconds` of training with its
set-up, and a `curve` of the seconds and the mean training return in each twentieth of the steps.
"""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import suite_tasks

POINTS = 20


def run_outrider(task, seed, run_dir, **settings):
    import outrider

    began, clock = time.process_time(), []
    outrider.train(
        task.env,
        **{"total_steps": task.steps, "env_kwargs": task.kwargs or {}} | settings,
        seed=seed,
        threads=1,
        eval_every=0,
        run_dir=run_dir,
        quiet=True,
        callback=lambda log: clock.append((log["step"], time.process_time() - began)),
    )
    lines = Path(run_dir, "episodes.jsonl").read_text().splitlines()
    episodes = [(row["step"], row["return"]) for row in map(json.loads, lines)]
    return result(outrider.evaluate(run_dir, task.episodes)["return_mean"], clock, episodes)


def run_in_temporary_folder(task, seed, **settings):
    with tempfile.TemporaryDirectory() as folder:
        return run_outrider(task, seed, Path(folder, "run"), **settings)


def result(score, clock, episodes):
    """`clock` has (step, seconds) after each update, and `episodes` (step, return) of each."""
    (steps, seconds), (ends, returns) = np.array(clock).T, np.array(episodes).T
    edges = np.linspace(0, steps[-1], POINTS + 1)
    parts = np.digitize(ends, edges[1:], right=True)
    curve = [
        [round(np.interp(edge, steps, seconds), 1), float(f"{returns[parts == i].mean():.3g}")]
        for i, edge in enumerate(edges[1:])
        if (parts == i).any()
    ]
    return {"score": score, "seconds": round(seconds[-1], 1), "curve": curve}


def run_sb3(task, seed):
    """PPO with every default, on one environment. It samples its actions, as Outrider's does."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    torch.set_num_threads(1)
    began, clock = time.process_time(), []
    env = Monitor(single_env(task, seed))
    model = PPO("MlpPolicy", env, seed=seed, device="cpu")
    while model.num_timesteps < task.steps:
        model.learn(model.n_steps, reset_num_timesteps=False)
        clock.append((model.num_timesteps, time.process_time() - began))
    episodes = [*zip(np.cumsum(env.episode_lengths), env.episode_returns, strict=True)]
    fresh = Monitor(single_env(task, seed + 1000))
    score, _ = evaluate_policy(model, fresh, min(task.episodes, 100), deterministic=False)
    return result(float(score), clock, episodes)


def single_env(task, seed):
    """Return the task as one Gymnasium environment, with observations that an MLP takes."""
    import gymnasium as gym

    if task.env.endswith(":cartpoles"):
        return gym.make("CartPole-v1")
    if task.env.endswith(":minatar"):
        env = suite_tasks.minatar(**task.kwargs)
    else:
        env = gym.make(task.env) if task.env in gym.registry else pool_of_one(task.env, seed)
    is_discrete = isinstance(env.observation_space, gym.spaces.Discrete)
    return env if is_discrete else gym.wrappers.FlattenObservation(env)


def pool_of_one(env_id, seed):
    import envpool
    import gymnasium as gym

    pool = envpool.make_gymnasium(env_id, num_envs=1, seed=seed)

    def first(batch):
        return {key: rows[0] for key, rows in batch.items()}

    class Env(gym.Env):
        observation_space, action_space = pool.observation_space, pool.action_space

        def reset(self, *, seed=None, options=None):
            return first(pool.reset()[0]), {}

        def step(self, action):
            batch = np.asarray(action, self.action_space.dtype)[None]
            observations, *outcome, _ = pool.step(batch)
            return first(observations), *(values.item() for values in outcome), {}

    return Env()
