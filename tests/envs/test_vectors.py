"""Users' vectors and instances: every row is a real transition, and one simulator is enough."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_run, plan, rows, summary, train, trainer_for
from toys import Forever
from vectors import (
    KINDS,
    MODES,
    SEEN,
    WITHOUT_FINALS,
    Ladder,
    Ladders,
    LikeIsaacLab,
    Restorable,
    TorchLadders,
    sb3,
    sync,
)

import outrider
from outrider import RunError, UsageError
from outrider.api import check
from outrider.envs import vector_backend

RAW = {"reward": {"scaling": "none", "normalize_values": False, "gamma": 0.5, "value_lambda": 1}}
EVALUATED = {"eval_every": 64, "eval.episodes": 6}


def each_of(kinds):
    return pytest.mark.parametrize("make", kinds.values(), ids=kinds)


@pytest.fixture(autouse=True)
def no_simulator_yet():
    Ladders.alive.clear()
    Ladders.made = 0


def seen_in(observations, rollout):
    (values,) = observations.values()
    return values.numpy().reshape(*rollout.shape, 2).transpose(2, 0, 1)


def returns_of(trainer, rollout):
    """The trainer's, with a critic that gives 100 + t."""

    def critic(pool, stacks, *_):
        (seen,) = pool.observations(stacks).values()
        return 100 + seen[:, :1].numpy()

    trainer.estimator.critic = critic
    rollout.values = torch.from_numpy(100 + seen_in(rollout.observations(), rollout)[0, ..., None])
    return trainer.estimator.estimate(rollout, rollout.rewards[..., None]).returns[..., 0]


@each_of(KINDS)
def test_every_row_is_a_real_transition(make):
    with trainer_for(make, **RAW) as trainer:
        for start in (0, 64, 128):
            rollout = trainer.collector.collect(start)
            (t, length), after = (
                seen_in(each(), rollout)
                for each in (rollout.observations, rollout.next_observations)
            )
            assert rollout.shape == (16, 4) and (after == [t + 1, length]).all()
            assert (rollout.rewards == t + 1 + 10 * rollout.actions[..., 0].numpy()).all()
            assert (rollout.ended == (t + 1 == length)).all()
            assert (rollout.terminated == rollout.ended & (length % 2 == 1)).all()
            assert (t[1:] == np.where(rollout.ended, 0, t + 1)[:-1]).all()
            assert rollout.has_next.all() and rollout.starts[:-1][t == 0].all()

            expected = 100 + t[-1] + 1
            for step, found in reversed([*enumerate(returns_of(trainer, rollout))]):
                at_end = np.where(rollout.terminated[step], 0, 100 + length[step])
                following = np.where(rollout.ended[step], at_end, expected)
                expected = rollout.rewards[step] + following / 2
                assert found == pytest.approx(expected)

            assert len(rollout.episodes) >= rollout.ended.sum() > 0
            for each in rollout.episodes:
                bonus = each.score - each.length * (each.length + 1) / 2
                assert bonus in range(0, 10 * each.length + 1, 10) and each.success
                assert start < each.step <= start + 64


@each_of(WITHOUT_FINALS)
def test_without_a_final_observation_the_last_value_stands_in(make, capsys):
    with trainer_for(make, **RAW) as trainer:
        rollout = trainer.collector.collect()
        t, returns = seen_in(rollout.observations(), rollout)[0], returns_of(trainer, rollout)
    cut = rollout.ended & ~rollout.terminated
    assert cut.any() and returns[cut] == pytest.approx((rollout.rewards + (100 + t) / 2)[cut])
    assert (returns == rollout.rewards)[rollout.terminated].all()
    train(make, **EVALUATED)
    assert capsys.readouterr().err.count("gives no final observation") == 1
    assert any("no final observation" in each.text for each in check(make))


@pytest.mark.parametrize("kind", ["wrapped", "torch SameStep", "sb3"])
def test_a_stack_holds_the_last_frames_of_its_episode(kind):
    with trainer_for(KINDS[kind], frame_stack=3) as trainer:
        for _ in range(2):
            rollout = trainer.collector.collect()
            (now,), (after,) = rollout.observations().values(), rollout.next_observations().values()
            for stacks, t in ((now, now[:, 4:5]), (after, now[:, 4:5] + 1)):
                assert stacks[:, ::2].equal((t - torch.tensor([2, 1, 0])).clamp(min=0))
                assert (stacks[:, 1::2] == now[:, 5:]).all()


class WithCritic(LikeIsaacLab):
    single_observation_space = spaces.Dict(policy=SEEN, critic=SEEN)

    def reset(self, **arguments):
        seen = super().reset(**arguments)[0]
        return seen | {"critic": seen["policy"]}, {}

    def step(self, actions):
        seen, *rest = super().step(actions)
        return seen | {"critic": seen["policy"]}, *rest


def test_isaac_labs_critic_is_kept_from_the_actor():
    agent = outrider.load(train(WithCritic))
    assert agent.predict({"policy": torch.ones(5, 2)})[0].shape == (5,)


@pytest.mark.parametrize(("env", "other"), [(Restorable, Ladder), (Ladder, Restorable)])
def test_a_vector_and_a_single_environment_evaluate_for_each_other(env, other):
    limit = {"max_episode_steps": 2} if env is Ladder else {}
    last = rows(train(env, eval_env=other, eval_every=192, **limit, **{"eval.episodes": 60}))[-1]
    assert last["eval/length_mean"] == pytest.approx(3.5, abs=0.6) and not Ladders.alive


def test_the_built_in_task_is_published_without_a_video(capsys):
    run = train("outrider/Hover-v0", **EVALUATED)
    outrider.publish(run, to="shared")
    assert "no video: outrider/Hover-v0 is a vector" in capsys.readouterr().err
    assert outrider.evaluate("shared") == outrider.evaluate(run)


@pytest.mark.parametrize("kind", ["wrapped", "torch SameStep"])
def test_memory_is_replayed_as_it_was_when_acting(kind):
    with trainer_for(KINDS[kind], memory="gru", **{"network.sequence_length": 8}) as trainer:
        trainer.collector.collect()
        rollout = trainer.collector.collect()
        for steps in np.arange(64).reshape(2, 8, 4):
            policy = trainer.network.policy(rollout.inputs(steps))
            found = policy.log_prob(rollout.actions_at(steps.ravel()))
            torch.testing.assert_close(found, rollout.log_probs.flatten()[steps.ravel()])


@pytest.mark.parametrize("make", [partial(Ladders, mode=m) for m in MODES] + [Restorable])
def test_one_simulator_serves_a_whole_run_which_resumes_exactly(make):
    settings = {**EVALUATED, "eval_every": 128, "total_steps": 320, "bonus": "count"}
    train(make, "whole", **settings)
    assert (Ladders.made, Ladders.alive) == (1, set())
    train(make, "parts", callback=lambda metrics: metrics["step"] < 192, **settings)
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")
    assert rows("whole")[1]["eval/episodes"] >= 6 and not summary("parts")["episodes_restarted_at"]
    scores = outrider.evaluate("whole", 400)
    assert scores["length_mean"] == pytest.approx(3.5, abs=0.25) and scores["success_rate"] == 1
    assert (Ladders.made, Ladders.alive) == (4, set())


class Raise(outrider.Callback):
    def on_update(self, training):
        prizes = training.envs.get_attr("prize")
        training.envs.set_attr("prize", prizes[3] + 100)
        training.log("prize", prizes[0])


@pytest.mark.parametrize("make", [Ladders, Restorable, sync, sb3])
def test_a_callback_reaches_into_a_vector_and_the_run_resumes_exactly(make):
    train(make, "whole", callback=Raise, total_steps=256)
    assert [row["custom/prize"] for row in rows("whole")] == [10, 110, 210, 310]
    assert max(row["return"] for row in rows("whole", "episodes")) > 310
    train(make, "parts", callback=[Raise, lambda metrics: metrics["step"] < 192], total_steps=256)
    assert_same_run("whole", outrider.resume("parts", quiet=True))


class Unseeded(Ladders):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=Ladders.made)


@pytest.mark.parametrize("make", [TorchLadders, Unseeded, Ladders])
def test_a_resume_says_when_episodes_start_anew(make, capsys, monkeypatch):
    if make is Ladders:
        monkeypatch.setattr(vector_backend, "MAX_REPLAY_STEPS", 50)
    train(make, callback=lambda _: False)
    run = outrider.resume("run", quiet=True)
    assert "episodes start anew" in capsys.readouterr().err
    assert (summary(run)["steps"], summary(run)["episodes_restarted_at"]) == (192, [64])


def test_an_episode_that_never_ends_is_cut_in_evaluation(capsys):
    endless = partial(sync, env=partial(Forever, truncated=False))
    last = rows(train(endless, **EVALUATED, **{"eval.max_episode_steps": 21}))[-1]
    assert (last["eval/return_mean"], last["eval/episodes_cut"]) == (21, 6)


@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_cuts_the_episodes_of_a_vector_that_can_reset_some(mode):
    with trainer_for(partial(sync, mode=mode), max_episode_steps=3) as trainer:
        rollout = trainer.collector.collect()
        t, length = seen_in(rollout.next_observations(), rollout)
    assert (rollout.ended == (t == np.minimum(length, 3))).all()
    assert (rollout.terminated == (t == length) & (length % 2 == 1)).all()


def test_the_size_is_the_setting_or_else_the_vectors_own():
    warnings = []

    def size(env, **settings):
        planned = plan(env, **settings)
        planned.task.close()
        warnings.extend(notice.text for notice in planned.notices if notice.is_warning)
        config = planned.config
        return config.rollout.num_envs, config.rollout.num_steps, config.preset

    assert size(Ladders) == (32, 32, "default")
    assert size(Ladders, num_envs=3) == (3, 336, "default")
    assert size(Ladders, preset="batched") == size("outrider/Hover-v0") == (1024, 16, "batched")
    assert size(lambda: Ladders(2048)) == (2048, 16, "batched")
    assert size(partial(Ladders, num_envs=2)) == (2, 512, "default")
    assert size(Ladders, env_kwargs={"num_envs": 16}) == (16, 64, "default")
    assert size(Ladder()) == (1, 1024, "default") and not warnings
    assert size(lambda: Ladders(5), num_envs=8)[0] == 5
    assert "num_envs is 5 and not 8" in warnings[0]


def test_a_single_environments_own_num_envs_keeps_its_default():
    given = []
    train(lambda num_envs=7: given.append(num_envs) or Ladder())
    assert set(given[1:]) == {7}


class Closable(Ladder):
    is_closed = False

    def close(self):
        self.is_closed = True


@pytest.mark.parametrize("make", [Closable, Ladders, Restorable, partial(sb3, 4)])
def test_an_instance_is_trained_on_evaluated_resumed_and_left_open(make):
    env = make()
    run = train(env, **EVALUATED)
    assert rows(run)[-1]["eval/success_rate"] == outrider.evaluate(run)["success_rate"] == 1
    assert summary(outrider.resume(run, env=env, total_steps=256, quiet=True))["steps"] == 256
    assert not getattr(env, "is_closed", False) and len(Ladders.alive) == Ladders.made
    assert "problem" not in [each.level for each in check(env)]


class Masked(Ladder):
    """Only the action t mod 2 is legal."""

    def step(self, action):
        assert action == self.t % 2
        return super().step(action)

    def action_masks(self):
        return np.arange(2) == self.t % 2


class MaskInInfo(gym.Wrapper):
    def __init__(self):
        super().__init__(Ladder())

    def reset(self, **arguments):
        return self.env.reset(**arguments)[0], {"action_mask": Masked.action_masks(self.env)}

    def step(self, action):
        assert action == self.env.t % 2
        return *self.env.step(action)[:4], {"action_mask": Masked.action_masks(self.env)}


@pytest.mark.parametrize("env", [Masked, MaskInInfo])
@pytest.mark.parametrize("make", [partial(sync, mode=mode) for mode in MODES] + [sb3])
def test_masks_are_obeyed(make, env):
    assert summary(train(partial(make, env=env)))["episodes"] > 20


class Nested(gym.Env):
    observation_space = spaces.Dict(
        eye=spaces.Box(0, 255, (5, 6, 3), np.uint8), room=spaces.Discrete(4)
    )
    action_space = spaces.Dict(turn=spaces.Discrete(3, start=-1), push=spaces.Box(2, 3, (2,)))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self.observe(), float(action["push"][0]) * action["turn"], False, self.t == 3, {}

    def observe(self):
        return {"eye": np.arange(90, dtype=np.uint8).reshape(5, 6, 3) + self.t, "room": self.t}


class OnTensors(gym.vector.VectorWrapper):
    def reset(self, **arguments):
        return self.seen(self.env.reset(**arguments)[0]), {}

    def step(self, actions):
        seen, *outcome, info = self.env.step({key: e.numpy() for key, e in actions.items()})
        finals = {"final_obs": info["final_obs"]} if "final_obs" in info else {}
        return self.seen(seen), *map(torch.from_numpy, outcome), finals

    def seen(self, observations):
        return {key: torch.from_numpy(each) for key, each in observations.items()}


def test_nested_spaces_are_read_alike_from_arrays_and_tensors():
    arrays, found = partial(sync, mode="SameStep", env=Nested), []
    for make in (arrays, partial(sb3, env=Nested), lambda num_envs: OnTensors(arrays(num_envs))):
        with trainer_for(make, **{"env.image_layout": "hwc"}) as trainer:
            own = trainer.collector.collect()
            found.append((own.observations(), own.next_observations(), own.rewards))
    assert trainer.collector.envs.on_device
    for each in found[1:]:
        torch.testing.assert_close(each, found[0], atol=1e-5, rtol=0)


def test_a_vector_of_minigrids_has_its_missions_read():
    make = partial(gym.make_vec, "minigrid:MiniGrid-Empty-5x5-v0", max_steps=5)
    with trainer_for(make, **{"rollout.warmup_steps": 2}) as trainer:
        rollout = trainer.collector.collect()
    assert rollout.ended.any() and rollout.next_observations()["mission"][:, 0].all()


class Spoiled(TorchLadders):
    def __init__(self, num_envs, part):
        super().__init__(num_envs)
        self.part = part

    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)

    def step(self, actions):
        seen, rewards, terminated, truncated, info = super().step(actions)
        self.steps += 1
        if self.part == "reward" and self.steps == 3:
            rewards[2] = torch.inf
        if self.part == "observation" and self.steps == 3:
            seen = seen.index_fill(0, torch.tensor(2), torch.nan)
        if self.part in ("terminated", "truncated") and "final_obs" in info:
            info["final_obs"][terminated if self.part == "terminated" else truncated] = torch.nan
        return seen, rewards[: 3 if self.part == "shape" else None], terminated, truncated, info


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("reward", "non-finite reward in environment 2 .* at step 12"),
        ("observation", "non-finite observation in environment 2 .* at step 12"),
        ("truncated", "non-finite observation"),
        ("shape", r"4 environments, but .* shape \(3,\)"),
    ],
)
def test_a_tensor_that_is_wrong_is_named(part, message):
    with pytest.raises((RunError, UsageError), match=message):
        train(partial(Spoiled, part=part), **{"rollout.warmup_steps": 0})
    assert not Ladders.alive


def test_nothing_is_required_of_a_terminated_tensor():
    with trainer_for(partial(Spoiled, part="terminated"), bonus="rnd") as trainer:
        rollout = trainer.collector.collect()
        assert rollout.terminated.any() and (rollout.has_next == ~rollout.terminated).all()
        assert np.isfinite([*trainer.update(0, 64).metrics.values()]).all()


class Spaceless(Ladders):
    single_observation_space = None


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda: Ladders, {"max_episode_steps": 3}, "cannot cut"),
        (lambda: Ladders, {"env.processes": 2}, "stepped where it is made"),
        (lambda: Ladders, {"eval_every": 64, "eval.video": True}, "need a single environment"),
        (lambda: Ladders, {"wrappers": [gym.Wrapper]}, "Wrap it in the function"),
        (lambda: lambda: SimpleNamespace(num_envs=4, step=print), {}, "no single_observation"),
        (lambda: Spaceless, {}, "no single_observation_space"),
        (lambda: sync(2), {"workers": 2}, "is an instance"),
        (Ladder, {"workers": 2}, "is an instance"),
        (Ladder, {"eval.copies": "separate"}, "is an instance"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(make, settings, message):
    with pytest.raises(UsageError, match=message):
        train(make(), **settings)
    assert not Ladders.alive and not Path("run/metrics.jsonl").exists()


def test_a_resume_needs_as_many_environments():
    train(lambda: Ladders(4))
    with pytest.raises(UsageError, match=r"has 4 environments, but .* now has 5"):
        outrider.resume("run", env=lambda: Ladders(5), total_steps=999)
    assert not Ladders.alive


def test_each_worker_makes_a_simulator_of_its_own():
    run = train("vectors:Restorable", workers=2, total_steps=256)
    assert summary(run)["steps"] == 256 and summary(run)["episodes"] > 50 and Ladders.made == 1


def test_check_tries_a_vector(command):
    status, out, _ = command("check", "vectors:TorchLadders", "--num-envs", 5)
    assert status == 0 and "steps a second in 5 environments" in out and "stay on cpu" in out
    assert "same seed and actions give the same" in out and (Ladders.made, Ladders.alive) == (
        1,
        set(),
    )
