"""The suite: third-party tasks of the kinds that users bring, each with a budget.

Defaults are chosen on the tuning half. The held-out half is only for reporting.
"""

from pathlib import Path
from typing import NamedTuple

import gymnasium as gym

K, M = 1000, 1_000_000


class Task(NamedTuple):
    """A normalised score is 0 at `random`, about that of random play, and 1 at `good`."""

    env: str
    steps: int
    random: float
    good: float
    episodes: int = 100  # of the final evaluation
    kwargs: dict | None = None


def minatar(game):
    from minatar.gym import BaseEnv

    return gym.wrappers.TimeLimit(BaseEnv(game, use_minimal_action_set=True), 2500)


def cartpoles(count=1024):
    """Return Gymnasium's CartPole that is vectorised in NumPy."""
    return gym.make_vec("CartPole-v1", count, vectorization_mode="vector_entry_point")


def dm_control(name):
    return {name: Task(f"{name}-v1", 500 * K, 0, 1000, episodes=16)}


def game(name, good):
    task = Task(f"{__file__}:minatar", 300 * K, 0.5, good, episodes=50, kwargs={"game": name})
    return {f"MinAtar-{name}": task}


def registered(env, *figures):
    return {env.rpartition("-")[0]: Task(env, *figures)}


TUNING = {
    **dm_control("CartpoleSwingup"),
    **dm_control("FingerSpin"),
    **dm_control("ReacherHard"),
    **dm_control("CheetahRun"),
    **dm_control("WalkerWalk"),
    **registered("HalfCheetah-v5", M, -280, 7000, 16),
    **registered("Hopper-v5", M, 20, 3600, 16),
    **registered("Walker2d-v5", M, 0, 5000, 16),
    **registered("Swimmer-v5", M, 0, 360, 16),
    **registered("LunarLander-v3", 300 * K, -180, 280, 50),
    **registered("Pendulum-v1", 100 * K, -1230, -150),
    **registered("CartPole-v1", 100 * K, 22, 500, 50),
    **game("breakout", 20),
    **registered("Taxi-v4", 200 * K, -180, 8),
    **registered("Knapsack-v1", 200 * K, 12.5, 20),
}
HELD_OUT = {
    **dm_control("BallInCupCatch"),
    **dm_control("CartpoleBalanceSparse"),
    **dm_control("FingerTurnEasy"),
    **dm_control("HopperStand"),
    **dm_control("PendulumSwingup"),
    **dm_control("PointMassEasy"),
    **registered("Reacher-v5", 200 * K, -43, -4),
    **registered("InvertedDoublePendulum-v5", 100 * K, 50, 9360, 16),
    **registered("BipedalWalker-v3", 300 * K, -100, 300, 16),
    **registered("LunarLanderContinuous-v3", 300 * K, -210, 280, 50),
    **registered("Acrobot-v1", 100 * K, -500, -70),
    **game("space_invaders", 60),
    **registered("FrozenLake-v1", 100 * K, 0.01, 0.74, 500),
    **registered("Game2048-v1", 300 * K, 1000, 5000),
    "CartPole-vector": Task(f"{__file__}:cartpoles", M, 22, 500, episodes=1024),
}
OWN = Path(__file__).with_name("rare_tasks.py")
# Tasks whose reward gives random play nothing to follow. The last two have nothing to find.
RARE_TUNING = {
    "DeepChain": Task("outrider/DeepChain-v0", 100 * K, 0, 1),
    "NoisyMaze": Task("outrider/NoisyMaze-v0", 100 * K, 0, 1),
    "Vault": Task(f"{OWN.parents[1]}/examples/vault.py:Vault", 100 * K, 0, 1, kwargs={"size": 12}),
    "Lock": Task(f"{OWN}:Lock", 100 * K, 0, 1),
    **registered("MountainCar-v0", 100 * K, -200, -110),
    **registered("MountainCarContinuous-v0", 100 * K, -33, 93),
    **registered("FrozenLake8x8-v1", 100 * K, 0, 0.85),
    "Rooms-picture": Task(f"{OWN}:Rooms", 50 * K, 0, 1, kwargs={"picture": True}),
    "Rooms-noise": Task(f"{OWN}:Rooms", 100 * K, 0, 1, kwargs={"noise": 8}),
    "Rooms-bump": Task(f"{OWN}:Rooms", 200 * K, -2, 1, kwargs={"bump": 0.1}),
    "Dodge": Task(f"{OWN}:Dodge", 100 * K, -20, 0),
    "CartPole-penalty": Task("CartPole-v1", 200 * K, -1, 0, 50, {"sutton_barto_reward": True}),
}
RARE_HELD_OUT = {
    **registered("CartpoleSwingupSparse-v1", 300 * K, 0, 800, 16),
    **registered("AcrobotSwingupSparse-v1", 300 * K, 0, 100, 16),
    **registered("PointMaze_Medium-v3", 200 * K, 0, 400),
}
RARE = RARE_TUNING | RARE_HELD_OUT
TASKS = TUNING | HELD_OUT | RARE
# These take about ten minutes for two seeds on two cores.
QUICK = [name for name in TUNING if name not in ("WalkerWalk", "Hopper", "Walker2d", "Swimmer")]
# Each takes one part out of the default recipe.
ABLATIONS = {
    "SOAP": "optimizer=adam",
    "staggered starts": "rollout.stagger=false",
    "LayerNorm and SiLU": "network.layer_norm=false network.activation=tanh",
    "two λs": "reward.gae_lambda=0.95",
    "the critic's longer λ": "reward.value_lambda=0.8",
    "the automatic discount": "gamma=0.99",
    "recomputed advantages": "ppo.recompute_advantages=false",
    "the fitted vector rate": "ppo.vector_rate=1",
}
