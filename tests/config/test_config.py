"""Reading settings: layers, spellings, limits and mistakes."""

from pathlib import Path

import pytest
from helpers import plan, train, untimed
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Match

import outrider
from outrider import UsageError
from outrider.config.files import MAX_BYTES, PRESETS, preset_summaries
from outrider.config.keys import SETTINGS
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml

PLAIN = """\
[run]
total_steps = 500000
[network]
memory = "gru"
hidden = [32, 16]
[ppo]
learning_rate = 0.001
"""


def read(data, name="settings.toml"):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return merge([Layer.from_file(Path(name))])


@pytest.mark.parametrize(
    "variant",
    [
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.encode("utf-16-be"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        *(PLAIN.replace("500000", each) for each in ("5e5", '"500k"', '"0.5M"', "500_000")),
        PLAIN.replace("_", "-"),
        PLAIN.replace("gru", "GRU").replace("[run]", "[Run]"),
        PLAIN.replace("[32, 16]", '"32,16"').replace("0.001", '"1e-3"'),
        'total_steps = 5e5\nmemory = "gru"\nlearning-rate = 1e-3\nnetwork.hidden = [32, 16]',
    ],
)
def test_a_file_as_people_save_it_means_the_same(variant):
    config = read(variant, "mes réglages (2).toml")
    assert config == read(PLAIN)
    assert (config.run.total_steps, config.network.hidden) == (500_000, (32, 16))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[ppo]\nlearning_rte = 1", r"'ppo.learning_rte' in settings.toml.*ppo.learning_rate\?"),
        ("[run]\nnum_envs = 1", r"Did you mean rollout.num_envs\?"),
        ("[reward]\ngamma = 1.5", "reward.gamma cannot be 1.5 in settings.toml.*equal to 1"),
        ("gamma = nan", "reward.gamma cannot be nan"),
        ("num_envs = 2.5", "rollout.num_envs cannot be 2.5"),
        ("num_envs = true", "expected a number"),
        ('total_steps = "1,000"', "comma in a number is ambiguous"),
        ("total_steps = 500k", r'not valid TOML.*line 1, column 18.*needs quotes, as in "500k"'),
        ('memory = "gur"', r"Did you mean gru\?"),
        ('bonus = "rdn"', r"Did you mean rnd\?"),
        ("seed = 1\n[run]\nseed = 2", "sets run.seed twice"),
        ("format = 99", "newer Outrider"),
        (b"seed = 1 # \xe9", "Save it as UTF-8"),
        pytest.param("#" * (MAX_BYTES + 1), "256 KiB limit", id="huge"),
        pytest.param("seed = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("'a'." * 5000 + "a = 1", "100 dotted parts", id="dotted"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        read(text)


@pytest.mark.parametrize("key", SETTINGS)
def test_every_setting_is_described_and_checked(key):
    assert SETTINGS[key].text
    with pytest.raises(UsageError, match=key):
        Layer.of({key: [[-1]]}, "a test")
    if not key.endswith((".stop_at_return", ".reward_weights", ".fade_above")):
        with pytest.raises(UsageError, match=key):
            Layer.of({key: -1}, "a test")


def test_later_layers_win():
    Path("mine.toml").write_text("epochs = 7\nminibatch_size = 64")
    config = plan("MiniGrid-Empty-5x5-v0", config="mine.toml", epochs=9).config
    assert (config.ppo.clip, config.ppo.ent_coef) == (0.2, 0.02)  # built in; the preset's
    assert (config.ppo.minibatch_size, config.ppo.epochs) == (64, 9)


def test_a_preset_takes_what_it_does_not_state_from_the_one_that_it_extends():
    config = merge([Layer.from_preset("mujoco")])
    assert (config.preset, config.run.total_steps, config.ppo.optimizer) == ("mujoco", 1e6, "soap")


@pytest.mark.parametrize("name", preset_summaries())
def test_a_printed_preset_is_a_whole_config_file(name, command):
    status, text, _ = command("presets", name)
    assert status == 0 and "extends" not in text
    assert to_toml(read(text)) == to_toml(merge([Layer.from_preset(name)]))


def test_a_typed_config_lies_over_the_preset():
    config = plan("MiniGrid-Empty-5x5-v0", config=outrider.Config(ppo={"epochs": 7})).config
    assert (config.ppo.epochs, config.bonus.name) == (7, "count")


@pytest.mark.parametrize(
    ("env", "settings"),
    [("toys:Aim", {"algo": "vpg", "bonus": "rnd", "memory": "gru"}), ("BabyAI-GoToObj-v0", {})],
)
def test_a_runs_config_repeats_it(env, settings):
    first = train(env, "first", seed=3, **settings)
    again = outrider.train(config="first/config.toml", run_dir="again", quiet=True)
    assert untimed(again) == untimed(first)
    assert (again.dir / "config.toml").read_text() == (first.dir / "config.toml").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_envs": "10M", "num_steps": "10k"}, "GB of memory.*Lower --num-envs"),
        ({"network.hidden": "65536,65536,65536"}, "GB of memory.*Lower --network.hidden"),
        ({"minibatch_size": 65}, "a rollout has only 64"),
        ({"memory": "gru", "network.sequence_length": 5}, "must divide num_steps"),
        ({"preset": "minigird"}, r"Did you mean minigrid\?"),
    ],
)
def test_impossible_settings_are_refused_before_any_work(settings, message):
    with pytest.raises(UsageError, match=message):
        train(Match, **settings)
    assert not Path("run").exists()


def test_an_absent_device_is_refused_by_name(monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UsageError, match="device cuda is not available"):
        train(Match, device="cuda")


def test_a_containers_limits_count(monkeypatch, tmp_path):
    from outrider.system import machine

    (tmp_path / "cpu.max").write_text("100000 100000")
    (tmp_path / "memory.max").write_text("500000000")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    assert plan(Match).config.run.threads == 1
    with pytest.raises(UsageError, match=r"allows 0\.5 GB"):
        plan(None, preset="atari-rnd")


@settings(max_examples=300)
@given(st.data())
def test_a_mutated_config_gives_a_clear_error_or_settings(data):
    file = data.draw(st.sampled_from(sorted(PRESETS.iterdir())))
    text = bytearray(file.read_bytes().replace(b"extends =", b"preset ="))
    pieces = st.binary(max_size=3) | st.sampled_from(
        [b"[]", b"{}", b"-", b"e999", b'"', b".x", b"\n"]
    )
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        text[start : start + data.draw(st.integers(0, 6))] = data.draw(pieces)
    try:
        config = read(bytes(text))
    except UsageError as error:
        assert "settings.toml" in str(error)
    else:
        assert outrider.Config.model_validate(config.model_dump()) == config


def test_a_no_break_space_is_a_space(tmp_path):
    (tmp_path / "copied.toml").write_text("seed\N{NO-BREAK SPACE}= 3", "utf-8")
    assert Layer.from_file(tmp_path / "copied.toml").values == {"run.seed": 3}
