"""Train each task with several agents at the default settings, and record its score.

    python benchmarks/agents.py [TASK ...] [--seeds 0 1 2] [--total-steps N]

Run it again to go on: a recorded seed is skipped, and an unfinished run resumes.
"""

import argparse
import statistics
import time
from functools import partial

import judges
import records

import outrider

FILE, RUNS = "agents", records.ROOT / "runs" / "agents"


def team_return(agent):
    return outrider.evaluate(agent, 200)["return_mean"]


def poker(env):
    return env, "exploitability", partial(judges.exploitability, env=env)


TASKS = {  # the environment, what is measured, and its judge
    "spread": ("mpe2.simple_spread_v4:parallel_env", "return of one agent", team_return),
    "speaker-listener": (
        "mpe2.simple_speaker_listener_v4:parallel_env",
        "return of one agent",
        team_return,
    ),
    "tic-tac-toe": ("TicTacToe-v1", "share lost to perfect play", judges.losses_to_perfect_play),
    "connect-four": ("ConnectFour-v1", "share won against two plies", judges.wins_against_search),
    "kuhn": poker("KuhnPoker-v1"),
    "leduc": poker("LeducHoldem-v1"),
}


def measure(task, seed, steps):
    (env, what, judge), commit = TASKS[task], records.current_commit()
    folder, began = RUNS / f"{task}-{seed}", time.process_time()
    was_begun = folder.exists()
    settings = {"seed": seed, "threads": 1} | ({"total_steps": steps} if steps else {})
    flags = (f"--{key.replace('_', '-')} {value}" for key, value in settings.items())
    run = outrider.train(env, device="cpu", run_dir=folder, resume="auto", **settings)
    if run.summary["status"] != "finished":
        raise SystemExit(f"{folder} was stopped. Run this again to go on.")
    records.save(
        FILE,
        f"{task}/{seed}",
        command=" ".join(["outrider train", env, *flags]),
        commit=commit,
        steps=run.summary["steps"],
        seconds=run.summary["seconds"],
        cpu_seconds=None if was_begun else time.process_time() - began,
        measure=what,
        score=judge(outrider.load(folder)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"any of {', '.join(TASKS)}; by default all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--total-steps", type=int, help="by default, each task's own budget")
    arguments = parser.parse_args()
    if unknown := set(arguments.tasks) - set(TASKS):
        parser.error(f"there is no task {', '.join(unknown)}")
    for task in arguments.tasks or TASKS:
        for seed in arguments.seeds:
            if f"{task}/{seed}" not in records.load(FILE):
                measure(task, seed, arguments.total_steps)
        scores = [records.load(FILE)[f"{task}/{seed}"]["score"] for seed in arguments.seeds]
        print(f"{task}: {TASKS[task][1]} {statistics.median(scores):.4g}, the median of {scores}")


if __name__ == "__main__":
    main()
