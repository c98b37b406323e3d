"""The model card of a published agent."""

import json
import re
import shlex
import statistics
from collections.abc import Sequence

from outrider.config.code import references_of
from outrider.config.schema import Config
from outrider.config.sharing import WITHHELD, flags_to_give
from outrider.runs.console import describe_aids
from outrider.types import State

CUT_SHORT = (
    "**These returns are partial.** The task has no step limit of its own, and the episodes marked"
    " as cut short had not ended after {:,} steps.\n"
)
AIDED = "**These returns come {}.** Do not rank them with those of agents that had none.\n"
LACKING = (
    "Some arguments are not published, since they may be private. Where the commands below have"
    " `...`, give your own value.\n"
)
TO_PLAY = ("env.kwargs", "env.wrappers", "network.encoder")


def model_card(
    config: Config, seeds: Sequence[State], chosen: State, place: str, video: str
) -> str:
    """`seeds` has each run's seed, steps and scores. `place` is what `load` should be given."""
    env, algo = config.env.id or "", config.algo.upper()
    bonus = "" if config.bonus.name == "none" else f" with the bonus {_code(config.bonus.name)}"
    score = f"{chosen['return_mean']:.2f} +/- {chosen['return_std']:.2f}"
    aids = describe_aids(config.aids)
    metric = f"mean_reward{_cut(chosen)}{f', {aids}' * bool(aids)}"
    result = {
        "task": {"type": "reinforcement-learning"},
        "dataset": {"name": env, "type": re.sub(r"[^\w.-]+", "-", env)},
        "metrics": [{"type": "mean_reward", "name": metric, "value": score}],
    }
    metadata = {  # JSON is YAML, and quotes any name safely
        "library_name": "outrider",
        "pipeline_tag": "reinforcement-learning",
        "tags": [env, config.algo, "deep-reinforcement-learning", "reinforcement-learning"],
        "model-index": [{"name": algo, "results": [result]}],
    }
    means = [each["return_mean"] for each in seeds]
    references = references_of(config).values()
    paths = [config.run.init_from, config.imitation.demonstrations]
    needs = [*references, *(each for each in paths if each not in (None, WITHHELD))]
    trust = " --trust-code" * bool(references)
    lacking = flags_to_give(config)
    train = f"outrider train --config config.toml{''.join(f' {e}' for e in lacking.values())}"
    again = [f"{train} --seed {each['seed']}{trust}" for each in seeds]
    encoder = ""
    if "network.encoder" in lacking:
        encoder = f", encoder={lacking['network.encoder'].partition(' ')[2]}"
    actions = "the most likely" if config.eval.greedy else "sampled"
    lines = [
        "---",
        *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()),
        "---\n",
        f"# {algo} on {_code(env)}\n",
        f"Trained with Outrider: {algo}{bonus}, for {chosen['steps']:,} steps.\n",
        *([f"[Watch an episode]({video})\n"] if video else []),
        "## Results\n",
        *([AIDED.format(aids)] if aids else []),
        "| Seed | Steps | Episodes | Return | Success |\n|---|---|---|---|---|",
        *(_row(each, each is chosen) for each in seeds),
        f"\nOver {len(seeds)} seed{'s' * (len(seeds) > 1)} the mean return is"
        f" {statistics.fmean(means):.2f} ± {statistics.pstdev(means):.2f}, with {actions} actions."
        " No training used the episodes' seeds."
        " The published agent has the highest mean minus deviation.\n",
        *([CUT_SHORT.format(config.eval.max_episode_steps)] if any(map(_cut, seeds)) else []),
        "## Use it\n",
        *([LACKING] if lacking else []),
        _block(f"import outrider\n\nagent = outrider.load({place!r}{encoder})"),
        "or\n",
        _block(eval_command(config, place) + trust),
        "## Repeat it\n",
        f"With `config.toml` from this folder{''.join(f', and {_code(e)}' for e in needs)}:\n",
        _block("\n".join(again)),
    ]
    return "\n".join(lines)


def eval_command(config: Config, place: str) -> str:
    """Return the command that plays a published agent, with `...` for each withheld value."""
    flags = [flag for key, flag in flags_to_give(config).items() if key in TO_PLAY]
    return " ".join(["outrider eval", shlex.quote(place), *flags])


def _row(result: State, is_chosen: bool) -> str:
    success = f"{result['success_rate']:.0%}" if "success_rate" in result else ""
    score = f"{result['return_mean']:.2f} ± {result['return_std']:.2f}{_cut(result)}"
    seed = f"{result['seed']}{' (published)' * is_chosen}"
    return f"| {seed} | {result['steps']:,} | {result['episodes']} | {score} | {success} |"


def _cut(result: State) -> str:
    count = result.get("episodes_cut")
    return f" ({count} of {result['episodes']} episodes cut short)" if count else ""


def _code(text: str) -> str:
    """As a code span, in which Markdown and HTML mean nothing."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(text: str) -> str:
    return "".join(f"    {line}".rstrip() + "\n" for line in text.splitlines())
