"""The rows of docs/results.md: each is a task, a budget and a floor."""

from dataclasses import dataclass, field

K, M = 1000, 1_000_000


@dataclass(frozen=True)
class Row:
    """With `success`, the figure is the steps until that share of 200 new episodes succeeds.

    With `metric`, it is that value of the run's summary. Otherwise it is the mean return of
    `episodes` new episodes at the end.
    """

    group: str
    env: str
    steps: int
    floor: float | None = None
    published: str = ""
    success: float | None = None
    metric: str | None = None
    episodes: int = 100
    seeds: int = 3
    settings: dict = field(default_factory=dict)


def grid(task, steps, floor, success=0.95, group="minigrid", seeds=3, **settings):
    env = f"MiniGrid-{task}" if "-v" in task else f"MiniGrid-{task}-v0"
    return Row(group, env, steps, floor, success=success, seeds=seeds, settings=settings)


def control(env, steps, floor, published="", **settings):
    return Row("control", env, steps, floor, published, settings=settings)


def pixels(env, steps, floor, published, metric=None, **settings):
    return Row("pixels", env, steps, floor, published, None, metric, 16, 1, settings)


def brief(env, steps, **settings):
    return Row("brief", env, steps, metric="return_mean", seeds=1, settings=settings)


def scouted(env, steps, scout, floor, published, seeds):
    return Row("scouting", env, steps, floor, published, seeds=seeds, settings={"scout": scout})


MONTEZUMA = "ALE/MontezumaRevenge-v5"
ROWS = {
    "doorkey-8x8": grid("DoorKey-8x8", 400 * K, 200 * K),
    "doorkey-8x8-rnd": grid("DoorKey-8x8", 1200 * K, 800 * K, bonus="rnd"),
    "doorkey-16x16": grid("DoorKey-16x16", M, 500 * K),
    "keycorridor-s3r3": grid("KeyCorridorS3R3", 800 * K, 400 * K),
    "keycorridor-s3r3-none": grid("KeyCorridorS3R3", 500 * K, None, bonus="none"),
    "blockedunlockpickup": grid("BlockedUnlockPickup", 1200 * K, 600 * K),
    "obstructedmaze-1dlhb": grid("ObstructedMaze-1Dlhb", 1600 * K, 800 * K),
    "keycorridor-s6r3": grid("KeyCorridorS6R3", 3 * M, 2500 * K),
    "obstructedmaze-2dlh": grid("ObstructedMaze-2Dlh", 3 * M, 2 * M),
    "multiroom-n6": grid("MultiRoom-N6", 6 * M, 6 * M),
    "obstructedmaze-2dlhb": grid("ObstructedMaze-2Dlhb-v1", 10 * M, None, seeds=1),
    "fetch-5x5": grid("Fetch-5x5-N2", 1200 * K, M, 0.9),
    "gotodoor-5x5": grid("GoToDoor-5x5", 1200 * K, M, 0.9),
    "cartpole": control("CartPole-v1", 300 * K, 500, "RL Zoo 500"),
    "pendulum": control("Pendulum-v1", 100 * K, -200, "RL Zoo -172"),
    "lunarlander": control("LunarLander-v3", M, 230, "RL Zoo 242"),
    "mountaincar": control("MountainCarContinuous-v0", 100 * K, 85, "RL Zoo 88", preset="gsde"),
    "halfcheetah": control("HalfCheetah-v5", M, 4000, "Tianshou 5,784; CleanRL 1,443"),
    "hopper": control("Hopper-v5", M, 2200, "Tianshou 2,609; CleanRL 2,383"),
    "walker2d": control("Walker2d-v5", M, 2800, "Tianshou 3,589; CleanRL 2,288"),
    "vpg-cartpole": control("CartPole-v1", 300 * K, 475, algo="vpg"),
    "vpg-halfcheetah": control("HalfCheetah-v5", 3 * M, 600, "Spinning Up about 600", algo="vpg"),
    "async-pendulum": control("Pendulum-v1", 2400 * K, -250, preset="async-ppo"),
    "async-bipedalwalker": control("BipedalWalker-v3", 3300 * K, 180, preset="async-ppo"),
    "pong": pixels("PongNoFrameskip-v4", 3 * M, 15, "21 at 10M", stop_at_return=15),
    "crafter": pixels("CrafterReward-v1", M, 6, "PPO 4.6; Moon et al. 15.6", "score"),
    "carracing": pixels("CarRacing-v3", 1500 * K, 800, "830 at 1.5M", stop_at_return=830),
    "montezuma": pixels(MONTEZUMA, 2 * M, None, "", "rooms_total"),
    "montezuma-none": pixels(MONTEZUMA, 2 * M, None, "", "rooms_total", bonus="none"),
    "montezuma-scout": scouted(
        MONTEZUMA, 4 * M, 600 * K, 2200, "Go-Explore 43,763 at 10B frames", 2
    ),
    "montezuma-scout-long": scouted(MONTEZUMA, 10 * M, 2 * M, 3120, "RND 3,120 at 65M", 1),
    "privateeye-scout": scouted("ALE/PrivateEye-v5", 3 * M, 600 * K, None, "RND 8,666 at 492M", 1),
    "pitfall": brief("ALE/Pitfall-v5", 150 * K),
    "privateeye": brief("ALE/PrivateEye-v5", 360 * K),
    "preset-atari-rnd": brief("ALE/Breakout-v5", 1200 * K, preset="atari-rnd"),
    "preset-atari-impala": brief("ALE/Breakout-v5", 160 * K, preset="atari-impala"),
    "preset-carracing": brief("CarRacing-v3", 60 * K, preset="carracing"),
    "preset-crafter-rnd": brief("CrafterReward-v1", 100 * K, preset="crafter-rnd"),
    "preset-minigrid-rnd": brief("MiniGrid-DoorKey-5x5-v0", 100 * K, preset="minigrid-rnd"),
    "preset-vpg": brief("HalfCheetah-v5", 500 * K, preset="vpg"),
}

BONUSES = ("none", "rnd", "noveld", "count", "e3b", "icm", "snd", "etd")
COMPARED = {
    "doorkey": ("MiniGrid-DoorKey-8x8-v0", 400 * K),
    "chain": ("outrider/DeepChain-v0", 100 * K),
    "noisy": ("outrider/NoisyMaze-v0", 100 * K),
}
ROWS |= {
    f"bonus-{task}-{bonus}": Row("bonus", env, steps, success=0.9, settings={"bonus": bonus})
    for task, (env, steps) in COMPARED.items()
    for bonus in BONUSES
}


def stall(steps=1500 * K, **settings):
    env = "MiniGrid-ObstructedMaze-2Dlhb-v1"
    return Row("stall", env, steps, metric="success_rate", settings=settings)


ROWS |= {
    "stall-default": stall(),
    "stall-entropy": stall(ent_coef=0.015),
    "stall-more-entropy": stall(ent_coef=0.1),
    "stall-less-bonus": stall(**{"bonus.weight": 0.1}),
    "stall-longer": stall(3 * M),
}
