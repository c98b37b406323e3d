"""Durations, numbers, lists, names and TOML, as people type them."""

import datetime
import tomllib
from pathlib import Path

import pytest
from helpers import TOYS, train

import outrider
from outrider import UsageError
from outrider.config.keys import values_of
from outrider.config.layers import Layer, merge


def typed(key, value):
    return values_of(merge([Layer.of({key: value}, "a test")]))[key]


def written(text):
    Path("mine.toml").write_text(text, "utf-8")
    return merge([Layer.from_file(Path("mine.toml"))])


@pytest.mark.parametrize(
    "key", ["run.time_limit", "env.timeout", "parallel.timeout", "checkpoint.seconds"]
)
def test_a_time_is_seconds_or_a_duration(key):
    meanings = {"10m": 600, "10M": 600, "90s": 90, "2h": 7200, "1:30:00": 5400, "1h 30 min": 5400}
    meanings |= {"1.5 hours": 5400, "1-12:00:00": 129_600, "500ms": 0.5, "2d": 172_800}
    meanings |= {"45": 45, 45: 45, "1e3": 1000, "2k": 2000, datetime.timedelta(minutes=2): 120}
    assert {each: typed(key, each) for each in meanings} == meanings
    for text, message in {"1:30": "ambiguous", "1h30": "duration", "3 moons": "duration"}.items():
        with pytest.raises(UsageError, match=message):
            typed(key, text)


def test_tomls_own_time_is_a_duration():
    assert written("time_limit = 01:30:00").run.time_limit == 5400


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("run.total_steps", each) for each in ("500.000", "1.000.000", "1.500", "500,000")),
        *(("network.hidden", each) for each in ("1,024", "1,536", "512,2,048", "[1,024]", "1.024")),
        ("ppo.learning_rate", "3m"),
        ("run.stop_at_return", "10m"),
    ],
)
def test_what_could_mean_two_numbers_is_refused(key, value):
    with pytest.raises(UsageError, match="ambiguous"):
        typed(key, value)


def test_a_dotted_count_is_refused_without_quotes_too():
    for text in ("total_steps = 500.000", "network.hidden = [1.024]"):
        with pytest.raises(UsageError, match="ambiguous"):
            written(text)
    config = written("total_steps = 500.0\nreward.scale = 1.500\nenv_kwargs = {g = 9.810}")
    assert (config.run.total_steps, config.reward.scale) == (500, 1.5)
    assert repr(config.env.kwargs) == "{'g': 9.81}"


def test_what_has_one_meaning_is_read():
    for text in ("64,64", "64,128", "256,256", "32,256,512", "8, 128", "[8,128]", "1024,1024"):
        assert typed("network.hidden", text) == tuple(map(int, text.strip("[]").split(",")))
    for text, steps in {"10m": 10**7, "1.500k": 1500, "2.5e5": 250_000, "500.0": 500}.items():
        assert typed("run.total_steps", text) == steps
    assert typed("reward.scale", "1.500") == 1.5


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("total_steps = 500k", 1),
        ("seed = 1\nseed = 2", 2),
        ("seed: 1", 1),
        ("# mine\r\n[ppo\r\nclip = 0.1", 2),
        ("wandb = True", 1),
        ("seed = 1\n\nenv = \u201cCartPole-v1\u201d", 3),
        ('env = "CartPole-v1', 1),
        ("seed =", 1),
    ],
)
def test_a_toml_error_names_its_place_and_shows_the_syntax(text, line):
    with pytest.raises(UsageError, match=rf"mine.toml .*line {line}, column \d.*name = value"):
        written(text)


def test_a_no_break_space_is_kept_only_within_a_string():
    text = '# it\'s\nenv\xa0=\xa0\'a\xa0b.py:E\'\ninit_from\xa0= """c\\"\xa0d"""'
    config = written(text)
    assert (config.env.id, config.run.init_from) == ("a\xa0b.py:E", 'c"\xa0d')


def test_any_legitimate_name_works_for_files_and_folders():
    (folder := Path("10\u202fAM\xa0\u3000\u200d\u00ad\U0001f680e\u0301")).mkdir()
    (folder / "mine.py").write_text(TOYS.read_text())
    run = train(f"{folder}/mine.py:Match", folder / "run", total_steps=64)
    assert str(folder) in tomllib.loads((run.dir / "config.toml").read_text("utf-8"))["env"]["id"]
    again = outrider.train(config=run.dir / "config.toml", init_from=run, quiet=True)
    assert outrider.evaluate(again, 1)["episodes"] == 1
    with pytest.raises(UsageError, match="control characters"):
        typed("wandb.name", "red\x1b[31m")
