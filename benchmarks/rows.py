"""The rows of docs/results.md: each is a task and a budget."""

import json
import shlex
from dataclasses import dataclass, field

K, M = 1000, 1_000_000


@dataclass(frozen=True)
class Row:
    """With `success`, the figure is the steps until that share of 200 new episodes succeeds.

    With `metric`, it is that value of the run's summary. Otherwise it is the mean return of
    `episodes` new episodes at the end, each of at most `limit` steps.
    """

    group: str
    env: str
    steps: int
    published: str = ""
    success: float | None = None
    metric: str | None = None
    episodes: int = 100
    seeds: int = 3
    settings: dict = field(default_factory=dict)
    limit: int | None = None

    @property
    def command(self):
        """Return the command that trains the row's first seed. The others add their --seed."""
        settings = {"total_steps": self.steps, "threads": 1, **self.settings}
        words = ["outrider", "train", self.env]
        for key, value in settings.items():
            text = "none" if value is None else value if type(value) is str else json.dumps(value)
            words += ["--" + key.replace("_", "-"), text]
        return shlex.join(words)


def grid(task, steps, success=0.95, group="minigrid", seeds=3, **settings):
    env = f"MiniGrid-{task}" if "-v" in task else f"MiniGrid-{task}-v0"
    return Row(group, env, steps, success=success, seeds=seeds, settings=settings)


def control(env, steps, published="", **settings):
    return Row("control", env, steps, published, settings=settings)


def pixels(env, steps, published, metric=None, **settings):
    return Row("pixels", env, steps, published, None, metric, 16, 1, settings)


def game(env, steps, episodes=100, **settings):
    return Row("games", env, steps, episodes=episodes, seeds=1, settings=settings, limit=GAME_STEPS)


def montezuma(steps, published="", **settings):
    return Row("pixels", MONTEZUMA, steps, published, seeds=1, settings=settings, limit=GAME_STEPS)


def scouted(env, steps, published, seeds=1):
    settings = {"scout": 600 * K}
    return Row("scouting", env, steps, published, seeds=seeds, settings=settings, limit=GAME_STEPS)


MONTEZUMA, GAME_STEPS = "ALE/MontezumaRevenge-v5", 4500
ROWS = {
    "doorkey-8x8": grid("DoorKey-8x8", 400 * K),
    "doorkey-8x8-rnd": grid("DoorKey-8x8", 1200 * K, bonus="rnd"),
    "doorkey-16x16": grid("DoorKey-16x16", M),
    "keycorridor-s3r3": grid("KeyCorridorS3R3", 800 * K),
    "keycorridor-s3r3-none": grid("KeyCorridorS3R3", 500 * K, bonus="none"),
    "blockedunlockpickup": grid("BlockedUnlockPickup", 1200 * K),
    "obstructedmaze-1dlhb": grid("ObstructedMaze-1Dlhb", 1600 * K),
    "keycorridor-s6r3": grid("KeyCorridorS6R3", 3 * M),
    "obstructedmaze-2dlh": grid("ObstructedMaze-2Dlh", 3 * M),
    "multiroom-n6": grid("MultiRoom-N6", 6 * M),
    "obstructedmaze-2dlhb": grid("ObstructedMaze-2Dlhb-v1", 5 * M),
    "obstructedmaze-full": grid("ObstructedMaze-Full-v1", 30 * M, 0.9, seeds=1),
    "fetch-5x5": grid("Fetch-5x5-N2", 1200 * K, 0.9),
    "gotodoor-5x5": grid("GoToDoor-5x5", 1200 * K, 0.9),
    "mountaincar": control("MountainCarContinuous-v0", 100 * K, "RL Zoo 88", preset="gsde"),
    "vpg-cartpole": control("CartPole-v1", 300 * K, algo="vpg"),
    "vpg-halfcheetah": control("HalfCheetah-v5", 3 * M, "Spinning Up about 600", algo="vpg"),
    "async-pendulum": control("Pendulum-v1", 2400 * K, preset="async-ppo"),
    "async-bipedalwalker": control("BipedalWalker-v3", 3300 * K, preset="async-ppo"),
    "pong": pixels("PongNoFrameskip-v4", 3 * M, "21 at 10M", stop_at_return=15),
    "crafter": pixels("CrafterReward-v1", M, "PPO 4.6; Moon et al. 15.6", "score"),
    "carracing": pixels("CarRacing-v3", 1500 * K, "830 at 1.5M", stop_at_return=830),
    "montezuma": montezuma(5 * M, "RND 3,120 at 65M"),
    "montezuma-scout": scouted(MONTEZUMA, 4 * M, "Go-Explore 43,763 at 10B frames", seeds=2),
    "privateeye-scout": scouted("ALE/PrivateEye-v5", 3 * M, "RND 8,666 at 492M"),
    "venture-scout": scouted("ALE/Venture-v5", 3 * M, "RND 1,859 at 492M"),
    "venture": game("ALE/Venture-v5", 5 * M),
    "gravitar": game("ALE/Gravitar-v5", 5 * M),
}

REPEAT, CUE = "popgym:popgym-RepeatPreviousEasy-v0", "MiniGrid-MemoryS7-v0"
ROWS |= {
    f"repeat-{memory}": Row("memory", REPEAT, 120 * K, seeds=2, settings={"memory": memory})
    for memory in ("none", "gru", "lstm")
}
CUE_ROWS = {
    "none": {"bonus": "none"},
    "gru": {"memory": "gru", "bonus": "none"},
    "gru-bonus": {"memory": "gru"},
}
ROWS |= {
    f"cue-{name}": Row("memory", CUE, 600 * K, seeds=1 + (name == "gru"), settings=settings)
    for name, settings in CUE_ROWS.items()
}

BONUSES = ("none", "auto", "rnd", "count")
METHODS = {name: {"bonus": name} for name in BONUSES}
METHODS["imitation"] = {"bonus": "none", "self_imitation": 0.5}
COMPARED = {
    "doorkey": ("MiniGrid-DoorKey-8x8-v0", 400 * K),
    "chain": ("outrider/DeepChain-v0", 100 * K),
    "vault": ("examples/vault.py:Vault", 100 * K),
    "noisy": ("outrider/NoisyMaze-v0", 100 * K),
}
KWARGS = {"vault": {"env_kwargs": {"size": 12}}}
ROWS |= {
    f"bonus-{task}-{name}": Row(
        "bonus", env, steps, success=0.9, settings=settings | KWARGS.get(task, {})
    )
    for task, (env, steps) in COMPARED.items()
    for name, settings in METHODS.items()
}

HELD_OUT = ("UnlockPickup", "KeyCorridorS4R3", "LockedRoom", "RedBlueDoors-8x8")
VARIANTS = {"preset": {}, "views": {"bonus.changes": 0}, "imitation": {"self_imitation": 0.5}}
ROWS |= {
    f"variant-{task}-{name}".lower(): grid(task, M, 0.9, "variants", **settings)
    for task in HELD_OUT
    for name, settings in VARIANTS.items()
}

FAMILIES = """
    DistShift1 Dynamic-Obstacles-8x8 Empty-16x16 Fetch-8x8-N3 FourRooms GoToDoor-8x8
    GoToObject-8x8-N2 KeyCorridorS4R3 LavaCrossingS9N2 LavaGapS7 LockedRoom MemoryS11
    MultiRoom-N4-S5 ObstructedMaze-2Dl PutNear-6x6-N2 RedBlueDoors-8x8 SimpleCrossingS11N5 Unlock
    UnlockPickup WFC-MazeSimple
"""
LEVELS = """
    FindObjS5 GoToLocal GoToObjMazeS5 GoToRedBall KeyInBox OpenDoor OpenTwoDoors PickupLoc
    PutNextLocalS5N3 UnlockLocal
"""
ROWS |= {
    f"{kind}-{task}".lower(): Row("families", f"{kind}-{task}-v0", 3 * M, success=0.9, seeds=1)
    for kind, tasks in {"MiniGrid": FAMILIES, "BabyAI": LEVELS}.items()
    for task in tasks.split()
}
