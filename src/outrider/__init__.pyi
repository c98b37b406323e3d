from .agent import Agent as Agent
from .api import check as check
from .api import collect as collect
from .api import evaluate as evaluate
from .api import export as export
from .api import import_agent as import_agent
from .api import load as load
from .api import make_env as make_env
from .api import publish as publish
from .api import report as report
from .api import resume as resume
from .api import sweep as sweep
from .api import train as train
from .callbacks import Callback as Callback
from .callbacks import Training as Training
from .config.schema import Config as Config
from .envs.compiled.env import CompiledEnv as CompiledEnv
from .errors import RunError as RunError
from .errors import UsageError as UsageError
from .explore.bonuses.base import Bonus as Bonus
from .learn.extra_loss import Loss as Loss
from .learn.minibatches import Batch as Batch
from .nets.actor_critic import Outputs as Outputs
from .rollout.storage import Rollout as Rollout
from .runs.directory import Run as Run
from .tools.captions import Captions as Captions

__version__: str
