"""The suite's statistics: interquartile means, with bootstrap intervals (Agarwal et al. 2021)."""

from collections import defaultdict

import numpy as np
from suite_tasks import ABLATIONS, TASKS
from workloads import RELEASE, markdown

DRAWS = 2000
TITLES = {"outrider": "Outrider", "release": f"Outrider {RELEASE}", "sb3": "Stable-Baselines3"}


def by_side(results, names):
    """Return {side: {task: [run of each seed]}}, for the sides that have run all these tasks."""
    sides = defaultdict(lambda: defaultdict(list))
    for key, result in results.items():
        side, name, _ = key.rsplit("/", 2)
        sides[side][name].append(result)
    return {side: {n: own[n] for n in names} for side, own in sides.items() if {*names} <= {*own}}


def normalized(name, score):
    task = TASKS[name]
    return (np.asarray(score) - task.random) / (task.good - task.random)


def iqm(by_task):
    """Return the mean of the middle half of the scores, in which each task weighs the same."""
    scores = np.concatenate(by_task)
    weights = np.concatenate([np.full(len(own), 1 / len(own) / len(by_task)) for own in by_task])
    order = scores.argsort()
    middle = np.diff(weights[order].cumsum().clip(0.25, 0.75), prepend=0.25)
    return 2 * middle @ scores[order]


def bootstrap(tasks):
    """Return the IQM, and its values when tasks and then seeds are drawn with replacement.

    Every side draws the same tasks, so that the difference between two sides is paired.
    """
    scores = [normalized(name, [run["score"] for run in runs]) for name, runs in tasks.items()]
    chosen = np.random.default_rng(0).integers(len(scores), size=(DRAWS, len(scores)))
    rng = np.random.default_rng(np.concatenate(scores).view(np.uint64))  # each side's own
    draws = [iqm([rng.choice(scores[i], len(scores[i])) for i in row]) for row in chosen]
    return iqm(scores), np.array(draws)


def interval(value, draws, sign=""):
    low, high = np.quantile(draws, [0.025, 0.975])
    return f"{value:{sign}.2f} ({low:{sign}.2f} to {high:{sign}.2f})"


def median_of(runs, key):
    return float(np.median([run[key] for run in runs]))


def time_to_match(runs, others):
    """Return the CPU time until training's return reaches that with which the others ended.

    It is a share of the others' time, as the median over seeds, and infinite if it never does.
    """
    goal = np.median([run["curve"][-1][1] for run in others])
    times = [min((s for s, score in run["curve"] if score >= goal), default=np.inf) for run in runs]
    return float(np.median(times)) / median_of(others, "seconds")


def summary(results, names):
    """Return a table of each side's score and time, and of how far `outrider` is ahead of it."""
    sides = by_side(results, names)
    scores = {side: bootstrap(tasks) for side, tasks in sides.items()}

    def row(side, tasks):
        seeds = min(map(len, tasks.values()))
        minutes = sum(median_of(runs, "seconds") for runs in tasks.values()) / 60
        cells = [TITLES.get(side, side), seeds, interval(*scores[side]), f"{minutes:.1f}"]
        if side == "outrider" or "outrider" not in sides:
            return *cells, "", ""
        lead = (
            ours - theirs for ours, theirs in zip(scores["outrider"], scores[side], strict=True)
        )
        share = np.median([time_to_match(sides["outrider"][n], tasks[n]) for n in names])
        return *cells, interval(*lead, "+"), f"{share:.2f}×" if share < np.inf else "never"

    headings = "Side; Seeds; Score; CPU minutes; Outrider's lead; Outrider's time to match it"
    return markdown(headings, [row(*each) for each in sorted(sides.items())])


def ablation(results, names):
    """Return a table of what the recipe loses without each of its parts."""
    sides = by_side(results, names)
    whole, (score, draws) = sides["outrider"], bootstrap(sides["outrider"])

    def row(part, words):
        tasks = sides[f"outrider {words}"]
        without, their_draws = bootstrap(tasks)
        medians = {n: [median_of(side[n], "score") for side in (whole, tasks)] for n in names}
        worst = min(names, key=lambda name: np.diff(normalized(name, medians[name])))
        fall = "{}, from {:,.4g} to {:,.4g}".format(worst, *medians[worst])
        change = interval(without - score, their_draws - draws, "+")
        return part, f"`{words}`", min(map(len, tasks.values())), change, fall

    rows = [row(part, words) for part, words in ABLATIONS.items() if f"outrider {words}" in sides]
    return markdown("Without; Settings; Seeds; Change of score; Largest fall", rows)
