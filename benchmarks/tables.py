"""Write measured figures into the manual, between each pair of comments that names a table."""

import re
from itertools import groupby
from statistics import median

import records
from document import median_score, steps
from rows import ROWS
from suite_scores import summary
from suite_tasks import HELD_OUT
from workloads import COMMANDS, PARTS, WORKLOADS, markdown, spread

# Multiplications in each layer, for one sample.
LAYERS = {
    "nature": (20 * 20 * 32 * 256, 9 * 9 * 64 * 512, 7 * 7 * 64 * 576, 3136 * 512),
    "grid": (6 * 6 * 16 * 84, 5 * 5 * 32 * 64, 800 * 128),
}
HEADLINES = {
    "Pendulum": ["pendulum"],
    "Compiled CartPole": ["compiled", "compiled-wide"],
    "Three MuJoCo bodies": ["halfcheetah", "ant", "swimmer"],
    "MiniGrid": ["minigrid"],
    "Four Atari games": ["pong", "breakout", "qbert", "riverraid"],
}
EXPLORING = {
    "montezuma-scout": "Montezuma's Revenge, **with restores**",
    "montezuma": "Montezuma's Revenge, without",
    "privateeye-scout": "PrivateEye, **with restores**",
    "crafter": "Crafter",
    "keycorridor-s3r3": "MiniGrid KeyCorridorS3R3",
    "obstructedmaze-full": "MiniGrid ObstructedMaze-Full",
}
EXTRAS = {
    "minigrid": "Gymnasium's MiniGrid and BabyAI",
    "atari": "Gymnasium's Atari, which `--scout` needs",
    "mujoco": "Gymnasium's MuJoCo",
    "box2d": "Gymnasium's Box2D and CarRacing",
    "crafter": "Crafter",
    "datasets": "`collect` and `--demonstrations`",
    "onnx": "`export`",
    "wandb": "`--wandb`",
    "optuna": "A sweep with `[search]`",
    "hub": "`hf://` in `publish` and `load`",
    "all": "All of the above",
    "ray": "A sweep with `--ray`",
    "dev": "`all`, `ray`, and the tools for tests and this manual",
}
LATENCY, BYTES_A_SECOND = 50e-6, 10e9 / 8  # of the network that the projection assumes


def measured(names):
    results = records.load("speed")
    return [(name, results[name]) for name in names if name in results]


def middle(runs, key):
    return median(run[key] for run in runs)


def ratios(result, key="sps"):
    pairs = zip(result["ours"], result["theirs"], strict=True)
    return [ours[key] / theirs[key] for ours, theirs in pairs]


def hardware():
    machines = {(e["cpu"], e["cpus"], e["flops"] / 1e9) for _, e in measured(WORKLOADS)}
    kinds, peaks = sorted({each[:2] for each in machines}), sorted(each[2] for each in machines)
    names = " and ".join(f"{cpus} virtual cores of {cpu}" for cpu, cpus in kinds)
    files = ("speed", "steadiness", "growth")
    results = [result for file in files for result in records.load(file).values()]
    commits = sorted({f"`{each.get('commit') or each['recorded_in']}`" for each in results})
    return (
        f"Hardware: {names}, whose best matrix product reached {peaks[-1]:.0f} GFLOP/s.\n"
        f"Commits: {', '.join(commits)}."
    )


def untuned():
    return summary(records.load("suite"), [*HELD_OUT])


def headline():
    cells = []
    for names in HEADLINES.values():
        found = sorted(median(ratios(result)) for _, result in measured(names))
        figures = " to ".join(dict.fromkeys(f"{each:.1f}" for each in (found[0], found[-1])))
        cells.append(f"{figures}× {records.load('speed')[names[0]]['peer']}")
    return markdown("; ".join(HEADLINES), [cells])


def exploring():
    def row(name, title):
        own, result = ROWS[name], records.load("learning").get(name)
        if result is None:
            return title, "not run", ""
        if own.success:
            words = f"{own.success:.0%} success after {steps(median_score(result))}"
        else:
            words = f"A score of {round(median_score(result), 2):,.5g} after {steps(own.steps)}"
        return title, f"{words} steps", len(result["scores"])

    return markdown("Task; Result; Seeds", [row(*each) for each in EXPLORING.items()])


def peers():
    def row(name, result):
        def both(key, form):
            return " / ".join(f"{middle(result[side], key):{form}}" for side in ("ours", "theirs"))

        workload = WORKLOADS[name]
        title = f"{name}{', held out' * workload.held_out}", result["peer"]
        others = both("startup", ".1f"), both("peak_gb", ".2f"), both("threads", ".0f")
        return *title, both("sps", ",.0f"), spread(ratios(result), ".2f"), *others

    headings = "Workload; Peer; Steps/s, ours / peer; Ratio; Start-up, s; Peak, GB; Threads"
    return markdown(headings, [row(*each) for each in measured(WORKLOADS)])


def workloads():
    rows = [
        (
            name,
            " ".join([each.env, *(f"`{setting}`" for setting in each.own)]),
            f"{each.num_envs}×{each.num_steps}, {each.minibatch_size}, {each.epochs}",
        )
        for name, each in WORKLOADS.items()
    ]
    return markdown("Workload; Task; Envs × steps, minibatch, epochs", rows)


def profile():
    def row(name, result):
        workload, ours = WORKLOADS[name], result["ours"]
        parts = [middle(ours, part) for part in PARTS]
        layers = LAYERS.get(workload.network, (0, ours[0]["weights"]))
        # Backward costs twice forward, but for the first layer, whose input needs no gradient.
        flops = 2 * (sum(layers) + workload.epochs * (3 * sum(layers) - layers[0]))
        limits = 1e6 / result["simulator"], 1e6 * flops / result["flops"]
        shares = (f"{each / sum(parts):.0%}" for each in parts)
        return name, f"{sum(parts):,.1f}", *shares, *(f"{each:,.1f}" for each in limits)

    profiled = [name for name, workload in WORKLOADS.items() if workload.is_profiled]
    headings = f"Workload; µs a step; {'; '.join(PARTS)}; Simulator alone, µs; Products at peak, µs"
    return markdown(headings, [row(*each) for each in measured(profiled)])


def commands():
    rows = [
        (
            f"`outrider {COMMANDS[name]}`",
            *(spread([e["seconds"] for e in result[side]], ".1f") for side in ("ours", "theirs")),
            f"{middle(result['theirs'], 'seconds') / middle(result['ours'], 'seconds'):.1f}",
        )
        for name, result in measured(COMMANDS)
    ]
    peers = ", ".join(dict.fromkeys(result["peer"] for _, result in measured(COMMANDS)))
    return markdown(f"Command; Seconds; {peers}; Ratio", rows)


def steadiness():
    tables = records.load("steadiness").values()
    return "\n\n".join(markdown(table["headings"], table["rows"]) for table in tables)


def cores():
    tables = records.load("cores").values()
    return "\n\n".join(
        f"{markdown(table['headings'], table['rows'])}\n\nHardware: {table['cpu']}."
        for table in tables
    )


def scaling():
    def row(name, runs):
        both = ([run[mode] / run["one"] for run in runs] for mode in ("sync", "async"))
        return name, f"{middle(runs, 'one'):,.0f}", *(spread(each, ".2f") for each in both)

    rows = [row(name, result["runs"]) for name, result in records.load("scaling").items()]
    return markdown("Workload; One worker, steps/s; Two, sync; Two, async", rows)


def projection():
    """A ring all-reduce makes 2(n - 1) hops, each with an n-th of the gradient."""

    def row(name, result):
        workload, size = WORKLOADS[name], 4 * result["weights"]
        step = workload.minibatch_size / workload.epochs / middle(result["runs"], "one")
        waits = [2 * (n - 1) * (LATENCY + size / n / BYTES_A_SECOND) for n in (8, 64)]
        shares = (f"{step / (step + wait):.0%}" for wait in waits)
        return name, f"{size / 1e6:.2f}", f"{step * 1e3:.1f}", *shares

    headings = "Projection; Gradient, MB; ms between gradient steps; 8 ranks; 64 ranks"
    return markdown(headings, [row(*each) for each in records.load("scaling").items()])


def batched():
    result = records.load("batched")["hover"]
    return f"{markdown(result['headings'], result['rows'])}\n\nHardware: {result['cpu']}."


def agents():
    def row(runs):
        minutes = [run["cpu_seconds"] / 60 for run in runs if run["cpu_seconds"]]
        return (
            f"`{runs[0]['command'].split()[2]}`",
            runs[0]["measure"].capitalize(),
            spread([run["score"] for run in runs], ".3g"),
            len(runs),
            ", ".join(dict.fromkeys(steps(run["steps"]) for run in runs)),
            f"{median(minutes):.1f}" if minutes else "",
        )

    tasks = groupby(sorted(records.load("agents").items()), lambda item: item[0].split("/")[0])
    rows = [row([run for _, run in runs]) for _, runs in tasks]
    return markdown("Game; Measure; Result; Seeds; Steps; CPU minutes", rows)


def growth():
    result, forms = records.load("growth")["inputs"], {"size": ",", "seconds": ".1f", "gb": ".2f"}
    rows = [
        (title, *(" to ".join(f"{e[key]:{form}}" for e in both) for key, form in forms.items()))
        for title, both in result["sizes"].items()
    ]
    seconds, gb = (max(e[key] for e in result["refusals"].values()) for key in ("seconds", "gb"))
    return (
        f"{markdown('What grows; Size; Seconds; Peak, GB', rows)}\n\nEach refusal took at most"
        f" {seconds:.1f} s and {gb:.2f} GB, with Python's start. Hardware: {result['cpu']}."
    )


def sizes():
    result = records.load("sizes")["install"]
    sizes, torch = result["megabytes"], result["torch"]
    rows = [
        ("The base install", f"Of which torch {torch['version']}: {torch['megabytes']:,.0f} MB")
    ]
    rows += [(f"`{name}`", purpose) for name, purpose in EXTRAS.items()]
    cells = [f"{sizes['']:,.0f}", *(f"+{sizes[name]:,.0f}" for name in EXTRAS)]
    return markdown("Extra; For; MB", [(*row, cell) for row, cell in zip(rows, cells, strict=True)])


def filled(text):
    def table(found):
        return f"<!-- {found[1]} -->\n{globals()[found[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", table, text, flags=re.S)


if __name__ == "__main__":
    for page in [records.ROOT / "README.md", *records.ROOT.glob("docs/*.md")]:
        page.write_text(filled(page.read_text()))
