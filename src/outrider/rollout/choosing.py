"""The collector that suits some environments."""

from outrider.envs.tensors import TensorEnv
from outrider.envs.vector import VectorEnv
from outrider.rollout.collector import Collector
from outrider.rollout.staggered import StaggeredCollector
from outrider.rollout.tensors import TensorCollector


def collector_for(envs: VectorEnv, first_episodes_only: bool = False) -> type[Collector]:
    """Until its first episode ends, no environment has spent a step on a reset."""
    if isinstance(envs, TensorEnv):
        return TensorCollector
    idles = envs.task.simulator and envs.task.simulator.idles
    return StaggeredCollector if idles and not first_episodes_only else Collector
