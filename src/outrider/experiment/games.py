"""Several agents: the defaults that suit a game, and what it rules out."""

from collections.abc import Iterator

import numpy as np

from outrider.config.schema import Config
from outrider.envs.sides import Survey
from outrider.envs.task import Task
from outrider.types import Values

EVALUATED_STEPS, MIN_EPISODES, MAX_EPISODES = 10_000, 10, 400  # against each opponent
GAMES, BUDGETS = 400_000, (2_000_000, 8_000_000)  # of self-play; its least and most steps
MAX_ROUND = 8  # a rollout is longer by the number of agents, up to this
EPISODIC_BONUSES = ("tiling", "count", "noveld", "e3b")


def preset_for(found: Survey) -> str:
    return "self-play" if len({*found.sides}) > 1 else "team"


def fitted_to(found: Survey, asked: Config) -> Values:
    """Return the settings that follow from a game's sides and length."""
    episodes = int(np.clip(EVALUATED_STEPS / found.length, MIN_EPISODES, MAX_EPISODES))
    fitted: Values = {"agents.sides": found.sides, "eval.episodes": episodes}
    if len({*found.sides}) > 1 and not asked.preset:  # longer games have more to learn
        fitted["run.total_steps"] = int(np.clip(round(GAMES * found.length, -6), *BUDGETS))
    # Against random play the return soon stops rising, but a user's goal is in its terms.
    if len({*found.sides}) > 1 and asked.eval.stop_at_return is None:
        fitted["eval.metric"] = "rating"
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
        "--env.patience": env.patience,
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
