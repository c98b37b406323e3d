"""Evaluation environments and their actor, for a network and a task."""

from collections.abc import Callable
from contextlib import closing

from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.core.episodes import achievement_scores, summarize, unlocked
from outrider.core.seeds import Seeds
from outrider.core.types import Metrics
from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.evaluation import play
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.actors import NetworkActor
from outrider.rollout.collector import Collector

MAX_ENVS = 64
STEPS_BETWEEN_LOOKS = 16
NO_REAL_LIMIT = 1_000_000


def evaluate_network(
    network: ActorCritic,
    task: Task,
    config: Config,
    seeds: Seeds,
    processes: int,
    report: Callable[[int, int], None] = lambda *_: None,
) -> Metrics:
    """Play `config.eval.episodes` in new environments. Nothing of training's is touched."""
    settings = config.eval
    if not task.family.ends_itself and (task.limit or NO_REAL_LIMIT) >= NO_REAL_LIMIT:
        cut = {"max_episode_steps": settings.max_episode_steps}
        task = task.with_settings(task.settings.model_copy(update=cut))
    count = min(settings.episodes, config.rollout.num_envs, MAX_ENVS)
    actor = NetworkActor(network, seeds.generator(), settings.greedy)
    with closing(open_envs(task, count, seeds, resolved(config.run.threads), processes)) as envs:
        collector = Collector(envs, actor, STEPS_BETWEEN_LOOKS, network.device)
        episodes = play(collector, settings.episodes, report)
    achievements = achievement_scores(unlocked(episodes), len(episodes))
    return {"episodes": len(episodes), **summarize(episodes), **achievements}
