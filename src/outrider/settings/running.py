"""The settings of how a run is carried out, watched and kept. Most may change at a resume."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from outrider.errors import suggest
from outrider.settings import values as v
from outrider.settings.traits import Needs, Short, Trait

EVALUATED = Needs("--eval-every above 0", lambda c: c.eval.every)
BY_RETURN = Needs("--eval.metric return", lambda c: c.eval.metric == "return")
MILESTONES = Needs("--checkpoint-every above 0", lambda c: c.checkpoint.every)
PARALLEL = Needs("--workers above 1", lambda c: not c.parallel.is_alone)
FAST = Needs("--speed.fast-paths true", lambda c: c.speed.fast_paths)
GPU = Needs("a GPU", lambda c: c.run.device != "cpu")
EvalCopies = v.Choice[Literal["auto", "separate", "training"]]
Aid = v.Choice[Literal["restores", "demonstrations"]]
AIDS = ("restores", "demonstrations")
Tuning = Annotated[v.T, Trait.HARDWARE, Trait.INCIDENTAL]
FastPath = Annotated[Tuning[v.OrAuto[bool]], FAST]


def _device(name: str) -> str:
    if not re.fullmatch(DEVICE_NAMES, name):
        raise ValueError(f"choose auto, cpu, cuda, cuda:N or mps.{suggest(name, DEVICES)}")
    return name


DEVICE_NAMES = r"auto|cpu|mps|cuda(:(0|[1-9][0-9]?))?"
DEVICES = ("auto", "cpu", "cuda", "mps")
Device = v.Choice[Annotated[str, AfterValidator(_device)]]


class RunSettings(v.Section):
    total_steps: Annotated[v.Count, Short(), Trait.CHANGEABLE, Trait.COMMON] = 1_000_000
    """How many steps to train for, over all environments. The last update may go past it."""
    seed: Annotated[v.Whole, Short(), Trait.INCIDENTAL, Trait.COMMON] = 0
    """The same seed and settings repeat a run exactly."""
    device: Annotated[
        Device, Short(), Trait.CHANGEABLE, Trait.INCIDENTAL, Trait.LOCAL, Trait.COMMON
    ] = "auto"
    """cpu, cuda, cuda:N or mps. auto is a torch simulator's own, or else any GPU, unless the
    network is small enough to be quicker on the CPU."""
    threads: Annotated[
        v.OrAuto[v.Size], Short(), Trait.CHANGEABLE, Trait.INCIDENTAL, Trait.LOCAL
    ] = None
    """CPU threads for networks and simulators. auto shares the usable CPUs among workers."""
    stop_at_return: Annotated[v.OrNone[v.Real], Short(), Trait.CHANGEABLE, Trait.COMMON] = None
    """Stop when the last 100 episodes average this return."""
    stop_at_success: Annotated[v.OrNone[v.Fraction], Short(), Trait.CHANGEABLE, Trait.COMMON] = None
    """Stop when this share of the last 100 episodes succeeds."""
    time_limit: Annotated[
        v.OrNone[v.Seconds], Short(), Trait.CHANGEABLE, Trait.INCIDENTAL, Trait.LOCAL, Trait.COMMON
    ] = None
    """Save and stop after this long, such as 90s, 10m or 1:30:00, counted anew at each resume."""
    init_from: Annotated[v.OrNone[v.Text], Short()] = None
    """Start from the weights and normalisers of this run, checkpoint or agent."""
    inherited_aids: v.Items[Aid] = ()
    """Whether init_from's weights came from restores or demonstrations. Outrider fills it in."""
    callbacks: Annotated[
        v.References, Short(), Short("callback"), Trait.CODE, Trait.CHANGEABLE
    ] = ()
    """module:Class of each outrider.Callback. The flag can be repeated."""


class EvalSettings(v.Section):
    traits = (Trait.CHANGEABLE, Trait.INCIDENTAL)
    every: Annotated[v.Whole, Short("eval_every"), Trait.COMMON] = 100_000
    """Steps between evaluations; there is also one at the end. 0 turns them off."""
    episodes: v.Count = 10
    """Episodes in each evaluation."""
    env: Annotated[v.OrNone[v.Text], Short("eval_env"), Trait.CODE, EVALUATED] = None
    """Evaluate during training on this other task, which has the same spaces."""
    env_kwargs: Annotated[v.Keywords, Short("eval_env_kwargs"), EVALUATED] = {}  # noqa: RUF012
    """Keyword arguments for that task. Without one, they are laid over training's own."""
    greedy: bool = False
    """Take the most likely action rather than a sample."""
    max_episode_steps: v.Count = 10_000
    """Truncate evaluation episodes here if the environment has no registered limit."""
    metric: Annotated[v.Text, EVALUATED] = "return"
    """What chooses the best checkpoint: a score of the evaluation, such as success_rate or
    profit_sum, or any key of metrics.jsonl. Write min:KEY if less is better."""
    stop_at_return: Annotated[v.OrNone[v.Real], EVALUATED, BY_RETURN] = None
    """Stop when an evaluation averages this return."""
    copies: EvalCopies = "auto"
    """Evaluate in separate environments, or in training's. auto is separate where that is safe, and
    else training's if they can be restored exactly. Otherwise training episodes are scored."""
    video: Annotated[bool, EVALUATED] = False
    """Record an episode at each evaluation, as videos/step-N.mp4."""
    dataset: Annotated[bool, EVALUATED] = False
    """Play each evaluation on Gymnasium, and keep it as the Minari dataset datasets/step-N-v0."""


class CheckpointSettings(v.Section):
    traits = (Trait.CHANGEABLE, Trait.INCIDENTAL)
    every: Annotated[v.Whole, Short("checkpoint_every")] = 500_000
    """Steps between the checkpoints that are kept as milestones, step-N. 0 turns them off."""
    keep: Annotated[v.OrNone[v.Count], MILESTONES] = 10
    """How many of the newest milestones to keep. none keeps all."""
    seconds: v.Seconds = 60.0
    """Seconds between saves of the latest checkpoint, which a resume goes on from."""


class SpeedSettings(v.Section):
    """Fast paths. Each computes the same thing as the plain one, up to float rounding."""

    traits = (Trait.CHANGEABLE,)
    fast_paths: Annotated[bool, Trait.INCIDENTAL] = True
    """false turns every fast path off, leaving plain torch: the same method, more slowly."""
    kernels: FastPath = None
    """Act and learn in compiled code in the place of torch. auto does wherever they serve."""
    slice_size: Tuning[v.OrAuto[v.Count]] = None
    """To save memory, a minibatch is computed in slices of at most this many steps."""
    cuda_graphs: Tuning[bool] = True
    """On CUDA, replay acting and learning as graphs, unless they run code of your own."""
    bfloat16: Annotated[bool, FAST, GPU] = False
    """Run encoders in bfloat16 on a GPU. This one changes results beyond rounding."""


class ParallelSettings(v.Section):
    """Several workers. num_envs, minibatch_size and threads count for each of them."""

    traits = (Trait.CHANGEABLE,)
    workers: Annotated[v.OrAuto[v.Size], Short()] = None
    """Processes that collect and learn. auto is torchrun's number of ranks, or else 1."""
    mode: Annotated[v.Choice[Literal["sync", "async"]], Short("worker_mode")] = "sync"
    """sync averages every gradient; async applies each worker's to shared weights as it comes."""
    timeout: Annotated[v.Seconds, PARALLEL, Trait.INCIDENTAL] = 300.0
    """Seconds after which a worker that has not answered counts as lost."""

    @property
    def is_alone(self) -> bool:
        """Whether the run's own process is its one worker."""
        return self.workers == 1 and self.mode == "sync"


class WandbSettings(v.Section):
    """Weights & Biases."""

    traits = (Trait.CHANGEABLE, Trait.INCIDENTAL, Needs("--wandb", lambda c: c.wandb.enabled))
    enabled: Annotated[bool, Short("wandb"), Trait.SWITCH] = False
    """Log the config, all metrics and videos to Weights & Biases."""
    project: v.OrAuto[v.Text] = "outrider"
    """The W&B project to log to. auto leaves the choice to W&B."""
    entity: v.OrAuto[v.Text] = None
    """The W&B user or team. auto is your default one."""
    group: v.OrAuto[v.Text] = None
    """A name that groups runs, such as the seeds of one experiment."""
    job_type: v.OrAuto[v.Text] = None
    """A label for the kind of run."""
    name: v.OrAuto[v.Text] = None
    """The run's name. auto is ENV-ALGO-seedN, or with share_strings that of its folder."""
    save_code: bool = False
    """Also upload the main script and its git diff."""
    share_strings: Annotated[bool, Short()] = False
    """Also log your own strings and paths in the config, and what W&B gathers by itself: the
    command line, host, user, git remote and installed packages."""
