"""Several agents: the defaults that suit a game, and what it rules out."""

from collections.abc import Iterator

import numpy as np

from outrider.config.layers import Layer
from outrider.config.schema import ALGORITHMS, Config
from outrider.envs.sides import Survey
from outrider.envs.task import Task
from outrider.spaces.spaces import Spaces
from outrider.types import Values

EVALUATED_STEPS, MIN_EPISODES, MAX_EPISODES = 10_000, 10, 400  # against each opponent
GAMES, BUDGETS = 400_000, (2_000_000, 8_000_000)  # of self-play; its least and most steps
MAX_ROUND = 8  # a rollout is longer by the number of agents, up to this
EPISODIC_BONUSES = ("tiling", "patches", "count")
HORIZONS = (10, 100)  # the least and the most moves that a time limit lets an agent look ahead


def preset_for(found: Survey) -> str:
    return "self-play" if found.compete else "team"


def fitted_to(found: Survey, task: Task, asked: Config) -> Values:
    """Return the settings that follow from a game's sides, length and spaces."""
    episodes = int(np.clip(EVALUATED_STEPS / found.length, MIN_EPISODES, MAX_EPISODES))
    fitted: Values = {"agents.sides": found.sides, "eval.episodes": episodes}
    # Against random play the return soon stops rising, but a user's goal is in its terms.
    if found.compete and asked.eval.stop_at_return is None:
        fitted["eval.metric"] = "rating"
    if asked.preset not in (None, preset_for(found)):
        return fitted
    # The horizon is the mean number of moves that an agent has left before the time limit.
    if found.is_timed and (horizon := found.length / len(found.sides) / 2) < HORIZONS[1]:
        fitted["reward.gamma"] = round(1 - 1 / max(horizon, HORIZONS[0]), 3)
    if found.compete:
        fitted |= _for_self_play(found, task.with_settings(asked.env).spaces(), asked)
    return fitted


def _for_self_play(found: Survey, spaces: Spaces, asked: Config) -> Values:
    # Longer games have more to learn.
    fitted: Values = {"run.total_steps": int(np.clip(round(GAMES * found.length, -6), *BUDGETS))}
    if spaces.actions.num_continuous:  # a Gaussian's entropy has no bound, so it would never narrow
        usual = Layer.from_preset("default").values
        for algo in ALGORITHMS:
            fitted |= {f"{algo}.ent_coef": usual[f"{algo}.ent_coef"], f"{algo}.ent_coef_end": 0.0}
    elif not (spaces.critic_keys or asked.network.critic_hidden or asked.ppo.separate_optimizers):
        fitted["ppo.shared_network"] = True  # at half the cost
    return fitted


def has_pool(config: Config) -> bool:
    """Return whether earlier selves play, which takes a game for each side and as many more."""
    has_room = config.rollout.num_envs >= 2 * len({*(config.agents.sides or ())})
    return config.agents.compete and config.agents.opponents != "current" and has_room


def conflicts(config: Config, task: Task) -> Iterator[str]:
    """Yield why settings cannot work with several agents, each with its remedy."""
    if not task.agents:
        return
    env, sides, count = config.env, config.agents.sides, len(task.agents.names)
    if sides is not None and len(sides) != count:
        yield f"agents.sides has {len(sides)} numbers. Give one for each of the {count} agents."
    if config.agents.compete and config.agents.opponents == "pool" and not has_pool(config):
        yield "a pool of opponents needs two games for each side. Raise --num-envs."
    if (env.frame_stack or 1) > 1:
        yield "frames cannot be stacked for several agents. Use --memory gru."
    if config.bonus.name in EPISODIC_BONUSES:
        yield (
            f"--bonus {config.bonus.name} follows one agent through each episode, and a rollout"
            " mixes several. Use --bonus rnd."
        )
    for_one = {
        "--scout": config.scout.steps,
        "--demonstrations": config.imitation.demonstrations,
        "--self-imitation": config.imitation_weight,
        "--cost-limit": env.cost_limit is not None,
        "--reward-weights": env.reward_weights,
        "--eval.dataset": config.eval.dataset,
    }
    for option in (option for option, is_on in for_one.items() if is_on):
        yield f"{option} needs the episodes of one agent, and {env.id} has {count}. Remove it."
    goals = config.run.stop_at_return, config.run.stop_at_success
    if config.agents.compete and goals != (None, None):
        yield (
            "in self-play one side's win is another's loss, so training episodes show no progress."
            " Use --eval.stop-at-return, which is against random play."
        )
