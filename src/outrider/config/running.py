"""The settings of how a run is carried out, watched and kept. Most may change at a resume."""

from typing import Literal

from outrider.config.values import (
    Choice,
    Count,
    Fraction,
    OrAuto,
    OrNone,
    Positive,
    Real,
    Section,
    Size,
    Text,
    Whole,
)


class RunSettings(Section):
    total_steps: Count = 1_000_000
    """Train until the first update that reaches this many steps."""
    seed: Whole = 0
    """The seed of every random stream."""
    device: Choice[Literal["auto", "cpu", "cuda", "mps"]] = "auto"
    """Where networks run. auto picks CUDA, then MPS, then the CPU."""
    threads: OrAuto[Size] = None
    """CPU threads for torch and the simulators. auto shares the usable CPUs among workers."""
    stop_at_return: OrNone[Real] = None
    """Stop when the last 100 episodes average this return."""
    stop_at_success: OrNone[Fraction] = None
    """Stop when this share of the last 100 episodes succeeds."""
    time_limit: OrNone[Positive] = None
    """Save and stop after this many seconds, counted anew at each resume."""
    init_from: OrNone[Text] = None
    """Start from the weights and normalisers of this run or checkpoint."""


class EvalSettings(Section):
    every: Whole = 100_000
    """Steps between evaluations; there is also one at the end. 0 turns them off."""
    episodes: Count = 10
    """Episodes in each evaluation."""
    greedy: bool = False
    """Take the most likely action rather than a sample."""
    max_episode_steps: Count = 10_000
    """Cut evaluation episodes here if the environment has no registered limit."""
    stop_at_return: OrNone[Real] = None
    """Stop when an evaluation averages this return."""
    video: bool = False
    """Film an episode at each evaluation, as videos/step-N.mp4."""
    dataset: bool = False
    """Play each evaluation on Gymnasium, and keep it as the Minari dataset datasets/step-N-v0."""


class CheckpointSettings(Section):
    every: Whole = 500_000
    """Steps between milestone checkpoints. 0 turns them off."""
    keep: OrNone[Count] = 10
    """How many of the newest milestones to keep. none keeps all."""
    seconds: Positive = 60.0
    """Seconds after which the latest checkpoint is written again, when the update ends."""


class SpeedSettings(Section):
    """Fast paths. Each computes the same thing as the plain one, up to float rounding."""

    trace: OrAuto[bool] = None
    """Replay traces of the acting step and the gradient. auto does for mlp on a CPU."""
    compile: OrAuto[bool] = None
    """Compile those traces. auto does when the run is long enough to repay it."""
    compile_after: OrAuto[Whole] = None
    """Steps before compiling. With an auto compile it waits, in case the run stops early."""
    distinct_observations: OrAuto[bool] = None
    """Encode each distinct observation of a minibatch once. auto does for images on a CPU."""
    shared_patches: OrAuto[bool] = None
    """Convolve each distinct patch once, when few enough are distinct. auto does on a CPU."""
    skip_zeros: OrAuto[bool] = None
    """Leave out convolved features that are zero in a whole batch. auto does for pictures."""
    onednn: OrAuto[bool] = None
    """Multiply large matrices with oneDNN. auto does on AMD processors with AVX-512."""
    slice_size: OrAuto[Count] = None
    """A larger minibatch runs as slices of this many steps, with accumulated gradients."""
    cuda_graphs: bool = False
    """Replay the compiled gradient as a CUDA graph."""
    bfloat16: bool = False
    """Run encoders in bfloat16. Unlike the others, this changes results beyond rounding."""


class ParallelSettings(Section):
    """Several workers. num_envs, minibatch_size and threads count for each of them."""

    workers: OrAuto[Size] = None
    """Processes that collect and learn. auto is torchrun's number of ranks, or else 1."""
    mode: Choice[Literal["sync", "async"]] = "sync"
    """sync averages every gradient; async applies each worker's to shared weights as it comes."""
    timeout: Positive = 300.0
    """Seconds after which a silent rank, or an unfinished asynchronous update, counts as lost."""

    @property
    def is_alone(self) -> bool:
        """Whether the run's own process is its one worker."""
        return self.workers == 1 and self.mode == "sync"


class WandbSettings(Section):
    """Weights & Biases."""

    enabled: bool = False
    """Log the config, all metrics and videos."""
    project: OrAuto[Text] = "outrider"
    """The project to log to. auto, here and below, leaves the choice to W&B."""
    entity: OrAuto[Text] = None
    """The user or team."""
    group: OrAuto[Text] = None
    """A name that groups runs, such as the seeds of one experiment."""
    job_type: OrAuto[Text] = None
    """A label for the kind of run."""
    name: OrAuto[Text] = None
    """The run's name. auto is that of its folder."""
    save_code: bool = False
    """Also upload the main script and its git diff."""
