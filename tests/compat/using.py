"""What is done alike with a release's code and with today's, so that the two can be compared."""

import gzip
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from gymnasium import spaces

import outrider
from outrider.cli import main


def command(*words):
    """What a command prints. It must succeed."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            status = main([*map(str, words)])
        except SystemExit as stop:  # argparse's, after --help
            status = stop.code
    assert not status, f"outrider {words[0]} exited with {status}: {err.getvalue()[-1000:]}"
    return out.getvalue()


def plain(value):
    """As JSON would give it back."""
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def read(file):
    return json.loads(Path(file).read_text())


def expected(folder):
    """What a release gave for the run in this folder."""
    (file,) = Path(folder).glob("expected.json*")
    data = file.read_bytes()
    return json.loads(gzip.decompress(data) if file.suffix == ".gz" else data)


def logs(run):
    """A run's rows by file, without the times."""
    found = {}
    for file in sorted(Path(run).glob("*.jsonl")):
        rows = map(json.loads, file.read_text().splitlines())
        found[file.stem] = [{k: v for k, v in e.items() if not k.startswith("time/")} for e in rows]
    return found


def observe(run, **options):
    """The start of an episode of seeded random play, in the agent's own environment."""
    with outrider.make_env(run, **options) as env:
        env.action_space.seed(0)
        seen = [env.reset(seed=0)[0]]
        seen += [env.step(env.action_space.sample())[0] for _ in range(4)]
        if is_array(env.observation_space):  # as given, even where that does not fit the space
            return plain(seen)
        return plain(env.observation_space.to_jsonable(seen))


def is_array(space):
    return isinstance(space, spaces.Box)


def decide(run, observations, **options):
    """The agent's actions and values along those observations, with its memory carried."""
    agent, state, decisions = outrider.load(run, **options), None, []
    space = agent.observation_space
    for observation in observations if is_array(space) else space.from_jsonable(observations):
        value = agent.value(observation, state)
        action, state = agent.predict(observation, state, deterministic=True)
        decisions.append({"action": action, "value": value})
    return plain(decisions)


def collect(run, out):
    command("collect", run, "--episodes", 2, "--seed", 5, "--out", out)


def episodes_in(dataset):
    import minari

    parts = ("observations", "actions", "rewards", "terminations", "truncations")
    episodes = minari.MinariDataset(Path(dataset, "data")).iterate_episodes()
    return [{part: _listed(getattr(each, part)) for part in parts} for each in episodes]


def _listed(part):
    if isinstance(part, dict):
        return {key: _listed(value) for key, value in part.items()}
    return np.asarray(part).tolist()


def sweep(text, out):
    """Run a sweep file, and give its trials by name."""
    Path("sweep.toml").write_text(text)
    command("sweep", "sweep.toml", "--out", out)
    Path("sweep.toml").unlink()
    return trials_in(out)


def trials_in(folder):
    return {trial["name"]: trial for trial in read(Path(folder, "sweep.json"))["trials"]}
