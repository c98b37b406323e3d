import importlib
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
from games import Haggle, RockPaperScissors, Script, Signal
from helpers import assert_same_run, envs_of, plan, random_steps, rows, saved, summary, trainer_for

import outrider
from outrider.envs.sides import sides_of
from outrider.errors import RunError, UsageError
from outrider.evaluation.rating import elo

ROOT = Path(__file__).parents[2]
SMALL = {"num_envs": 4, "num_steps": 8, "minibatch_size": 32, "eval": {"episodes": 4}}
SMALL |= {"quiet": True, "threads": 1, "network": {"hidden": [16]}}
# From each observation: the agent, its reward until it next sees the game, what it sees then, and
# whether it has terminated.
BY_HAND = {
    0: (0, 1, 1, False),
    1: (0, 2 + 4, 3, False),
    2: (1, 40 + 80 + 160, 5, False),
    3: (0, 8 + 16 + 32 + 64, 7, False),
    4: (2, 1600 + 3200, 6, False),
    5: (1, 320, 5, True),
    6: (2, 6400 + 12800, 8, False),
    7: (0, 128, 8, False),
}


def train(env, run_dir="run", **settings):
    return outrider.train(env, run_dir=run_dir, **{"total_steps": 64} | SMALL | settings)


@pytest.fixture
def opened():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def judges(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("judges")


@pytest.fixture(autouse=True)
def short_surveys(monkeypatch):
    monkeypatch.setattr("outrider.envs.sides.STEPS", 40)


@pytest.mark.parametrize("memory", ["none", "gru"])
def test_each_agents_transitions_are_those_worked_out_by_hand(memory, opened):
    settings = {"num_envs": 3, "num_steps": 5, "memory": memory}
    trainer, seen = opened(trainer_for(Script, **settings)), []
    for _ in range(8):
        rollout = trainer.collector.collect()
        now, following = rollout.observations(), rollout.next_observations()
        times, next_times = (part["observation"].view(rollout.shape) for part in (now, following))
        columns = now["agent_index"], rollout.rewards, next_times, rollout.terminated
        found = [*zip(*(column.ravel().tolist() for column in columns), strict=True)]
        assert found == [BY_HAND[time] for time in times.ravel().tolist()]
        goes_on = ~rollout.ended[:-1]
        assert (times[1:][goes_on] == next_times[:-1][goes_on]).all()
        assert rollout.ended[(times >= 5).numpy()].all()
        seen += times.ravel().tolist()
        for episode in rollout.episodes:
            assert episode.extras == {"return_a": 255, "return_b": 630, "return_c": 24800}
    waiting = len(trainer.collector.queue.rows["slot"])
    assert len(seen) + waiting == 3 * (trainer.collector.envs.time)  # no decision is lost


@pytest.mark.parametrize("kernels", [True, False])
@pytest.mark.parametrize("env", [Script, "TicTacToe-v1"])
def test_learning_sees_the_memory_that_each_agent_acted_with(env, kernels, opened):
    trainer = opened(
        trainer_for(env, num_envs=8, num_steps=4, memory="gru", speed={"kernels": kernels})
    )
    for _ in range(4):
        rollout = trainer.collector.collect()
        outputs = trainer.network(rollout.inputs(np.arange(rollout.size).reshape(rollout.shape)))
        log_probs = outputs.policy.log_prob(rollout.actions.flatten(0, 1))
        torch.testing.assert_close(log_probs, rollout.log_probs.ravel(), atol=1e-4, rtol=0)
        torch.testing.assert_close(
            outputs.carries, rollout.carries[1:].flatten(0, 1), atol=1e-4, rtol=0
        )


def test_the_opponent_plays_its_frozen_weights_and_is_not_learned_from(opened):
    trainer = opened(trainer_for("KuhnPoker-v1", num_envs=8, num_steps=16))
    players, passes = trainer.collector.actor, trainer.network.snapshot()
    (bias,) = (k for k in passes if k.startswith("policy_head") and k.endswith("bias"))
    trainer.collector.collect()  # so that the kernels are built before the weights change
    passes[bias][:] = torch.tensor([-50.0, 50.0])
    trainer.network.load_state_dict(passes | {bias: -passes[bias]})
    players.pool, players.interval = [passes], 1000
    rollout = [trainer.collector.collect() for _ in range(2)][-1]
    assert (rollout.actions == 0).all()  # a bet, to which the opponent folds
    for game in rollout.episodes:
        assert game.extras["return_player_0"] in {0: [1], 1: [-1]}.get(game.env, [-2, 2])


def test_the_pool_is_bounded_and_spans_the_run(opened):
    players = opened(trainer_for("KuhnPoker-v1")).collector.actor
    for rollout in range(100):
        players.network.value_head.mean.fill_(rollout)
        players.next_rollout()
    assert [each["value_head.mean"].item() for each in players.pool] == [*range(0, 100, 8)]


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("TicTacToe-v1", {"memory": "gru", "bonus": "rnd"}),
        (Signal, {}),
        (RockPaperScissors, {}),
    ],
)
def test_a_resume_is_exact(env, settings):
    settings = {"total_steps": 192, "eval_every": 64, **settings}
    train(env, "whole", **settings)
    train(env, "parts", callback=lambda metrics: metrics["step"] < 96, **settings)
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")


def test_subprocesses_change_nothing(opened):
    one, other = (opened(envs_of(Signal, 3, processes=count)) for count in (0, 1))
    for a, b in zip(random_steps(one, 8), random_steps(other, 8), strict=True):
        np.testing.assert_equal(a[0].signals, b[0].signals)


def test_a_compiled_game_is_the_same_as_python(opened):
    both = (opened(envs_of(RockPaperScissors, 3, backend=b)) for b in ("compiled", "gymnasium"))
    for (a, ended), (b, also_ended) in zip(*(random_steps(envs, 8) for envs in both), strict=True):
        np.testing.assert_equal((a.observations, a.signals), (b.observations, b.signals))
        assert ended == also_ended


def test_a_team_with_different_spaces_learns_to_talk_and_is_deployed():
    run = train(
        Signal, total_steps=4000, num_envs=16, num_steps=12, minibatch_size=64, learning_rate=0.01
    )
    assert saved("run")["config"]["env.critic_keys"] == ["privileged_state"]
    agent, env = outrider.load(run), outrider.make_env(run)
    for goal in (0, 1):
        word, _ = agent.predict(goal, deterministic=True)  # it fits the speaker alone
        steering, _ = agent.predict(np.eye(3)[[word] * 2], deterministic=True, agent="listener")
        assert steering.shape == (2, 1) and (steering[0, 0] > 0) == goal
    assert isinstance(env, Signal)
    with pytest.raises(UsageError, match=r"no agent 'listner'.*listener"):
        agent.predict(0, agent="listner")
    with pytest.raises(UsageError, match="compete"):
        outrider.evaluate(run, opponent="random")
    assert outrider.evaluate(run, 2, video="game.gif")["return_listener_mean"] >= 0
    assert Path("game.gif").exists()


def test_agents_that_share_nothing_have_weights_of_their_own(opened):
    trainer = opened(trainer_for(Script, agents={"sharing": "none"}))
    rollout = trainer.collector.collect()
    steps = np.flatnonzero(rollout.observations()["agent_index"] == 1)
    policy = trainer.network.policy(rollout.inputs(steps[None]))
    policy.log_prob(rollout.actions_at(steps)).sum().backward()
    trunks = trainer.network.trunk.trunks
    assert [any(w.grad.any() for w in trunk.parameters()) for trunk in trunks] == [0, 1, 0]


def test_a_callback_reaches_the_game():
    class Unpaid(outrider.Callback):
        def on_start(self, training):
            training.envs.set_attr("pay", 0.0)

    train(Signal, callback=Unpaid(), eval_every=0)
    assert {row["return"] for row in rows("run", "episodes")} == {0}


def test_a_competitive_run_is_scored_against_others(command):
    for seed in (0, 1):
        train("TicTacToe-v1", f"run{seed}", seed=seed, eval_every=32)
    last = rows("run0")[-1]
    assert {"eval/win_rate", "eval/past_win_rate", "eval/return_player_1_mean"} <= last.keys()
    best = max(row["eval/rating"] for row in rows("run0"))
    assert summary("run0")["best_evaluation"]["rating"] == best
    scores = outrider.evaluate("run0", 400, opponent="run1")
    # Untrained, the first player wins 58% and loses 29%. Swapping sides evens that out.
    assert scores["return_player_0_mean"] > 0.15 > abs(scores["return_mean"])
    assert scores["win_rate"] - scores["loss_rate"] == pytest.approx(scores["return_mean"])
    assert command("eval", "run0", "--opponent", "random")[0] == 0
    with pytest.raises(UsageError, match="player_0, player_1"):
        outrider.load("run0").predict(np.zeros((3, 3, 2)), action_masks=np.ones(9))
    outrider.export("run0", "policy.c", quiet=True)


def test_the_defaults_suit_the_game(monkeypatch):
    monkeypatch.setattr("outrider.envs.sides.STEPS", 100)

    def config(env, **settings):
        return plan(env, **settings).config

    timed = [config(Haggle, max_episode_steps=limit).reward.gamma for limit in (4, 50)]
    assert timed == [0.9, 0.92]  # an agent has 2 moves, or 25
    assert config(Signal).reward.gamma is None  # it terminates, so the discount stays at auto
    assert config(Haggle, max_episode_steps=4).ppo.ent_coef == config("Pendulum-v1").ppo.ent_coef
    assert config("KuhnPoker-v1").ppo.shared_network
    assert not config("KuhnPoker-v1", network={"critic_hidden": [8]}).ppo.shared_network


def test_a_rating_is_elos():
    assert elo([100], [[1] * 7500 + [-1] * 2500]) == round(100 + 400 * np.log10(3))
    assert elo([0], [[0, 0]]) == 0 < elo([0], [[1] * 100]) < 1000
    assert elo([0], [[1, 1, -9]]) < 0  # two small pots do not make up for a large one


def test_sides_are_found_from_returns():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 64))
    for returns, sides in [
        ([a, -a], (0, 1)),
        ([a > 0, a <= 0], (0, 1)),
        ([a, b, -a - b], (0, 1, 2)),
        ([a, -3 * a + noise, a], (0, 1, 0)),
        ([a[:10], 0.01 * noise[:10] - a[:10]], (0, 1)),
        (np.eye(4)[:, np.arange(64) % 4] + 0.01 * noise, (0, 1, 2, 3)),
        ([a, a], (0, 0)),
        ([a, b], (0, 0)),
        ([0 * a, 0 * a], (0, 0)),
        ([0 * a - 1, 0 * a - 2], (0, 0)),
    ]:
        assert sides_of(np.array(returns, float).T) == sides


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        (lambda env, seen, *_: seen.pop("listener"), "needs an observation"),
        (lambda env, seen, rewards, *_: rewards.pop("listener"), "must give its reward"),
        (lambda env, seen, rewards, *_: rewards.update(listener=np.nan), "one finite number"),
        (lambda env, seen, rewards, ends, *_: ends.update(listener=True), "must leave `agents`"),
        (lambda env, *_: setattr(env, "agents", env.agents[:1]), "neither terminated"),
        (lambda env, seen, *_: seen.update(listener=np.zeros(4)), "does not fit its space"),
        (lambda env, seen, *_: seen.update(listener=np.full(3, np.inf)), "non-finite"),
    ],
)
def test_a_broken_contract_names_the_agent_and_the_rule(fault, rule, opened):
    with pytest.raises((RunError, UsageError), match=rule) as raised:
        list(random_steps(opened(envs_of(lambda: Signal(fault))), 600))
    assert "agent 'listener'" in str(raised.value)


@pytest.mark.parametrize("name", ["infos", "terminations", "_cumulative_rewards"])
def test_an_agent_that_a_turn_based_game_forgets_is_named(name, opened):
    with pytest.raises(RunError, match=f"agent 'buyer'.*`{name}`"):
        list(random_steps(opened(envs_of(lambda: Haggle(forgets=name))), 2))


@pytest.mark.parametrize("mistake", ["never clears", "never accumulates"])
def test_rewards_that_a_turn_based_game_accumulates_wrongly_are_refused(mistake, opened):
    class Careless(Script):
        def step(self, action):
            mover, before = self.agent_selection, {**self._cumulative_rewards}
            super().step(action)
            if mistake == "never clears":
                self._cumulative_rewards[mover] += before[mover]
            else:
                self._cumulative_rewards |= before

    with pytest.raises(RunError, match=r"agent 'a' has earned .* but last\(\) gives"):
        list(random_steps(opened(envs_of(Careless)), 5))


@pytest.mark.parametrize("lucky", Signal.possible_agents)
def test_what_agents_report_does_not_depend_on_their_order(lucky):
    class Reporting(Signal):
        def step(self, actions):
            infos = {a: {"is_success": a == lucky, "coins": 2 * (a == lucky)} for a in self.agents}
            return *super().step(actions)[:4], infos

    scores = outrider.evaluate(train(Reporting, eval_every=0), 2)
    assert (scores["success_rate"], scores["coins_sum_mean"]) == (0, 3)


def test_an_odd_number_of_games_favours_no_side():
    scores = outrider.evaluate(train("KuhnPoker-v1", eval_every=0), 5)
    assert scores["episodes"] == 6


@pytest.mark.parametrize("last", [2, np.nan, [0, 0]])
def test_a_truncated_agents_last_observation_is_checked(last, opened):
    with pytest.raises(UsageError, match="last observation of the agent 'seller'"):
        list(random_steps(opened(envs_of(lambda: Haggle(final=last), max_episode_steps=3)), 3))


def test_only_one_of_the_agents_may_have_a_mask():
    agent = outrider.load(train(Haggle, max_episode_steps=8, eval_every=0))
    assert 1 <= agent.predict(0, agent="seller")[0] <= 2
    assert agent.predict(0, agent="buyer", action_masks=[0, 1])[0] == 1
    with pytest.raises(UsageError, match="action_masks"):
        agent.predict(0, agent="buyer")


def test_a_game_that_an_evaluation_cuts_short_keeps_its_returns():
    scores = {"episodes": 2, "max_episode_steps": 7}
    train(Haggle(), num_envs=1, num_steps=64, eval=scores, eval_every=64)
    assert rows("run")[-1]["eval/return_seller_mean"] == 3


def test_the_magnet_takes_the_log_ratio_to_a_slow_average_from_the_reward(opened):
    settings = {"agents": {"magnet": 0.5}, "reward": {"scaling": "none"}}
    trainer = opened(trainer_for("KuhnPoker-v1", **settings))
    stream, head = trainer.streams["reward"], trainer.network.policy_head
    with torch.no_grad():
        _, bias = (parameter.zero_() for parameter in head.parameters())
        rollout = trainer.collector.collect()
        np.testing.assert_allclose(stream.score(rollout)[0], rollout.rewards, atol=1e-6)
        bias[0] = 2
        trainer.collector.queue.clear()
        rollout = trainer.collector.collect()
    own, slow = (torch.tensor([logit, 0.0]).log_softmax(0) for logit in (2, 0.1 * 2))
    expected = rollout.rewards - 0.5 * (own - slow)[rollout.actions[..., 0].long()].numpy()
    np.testing.assert_allclose(stream.score(rollout)[0], expected, atol=1e-5)


def test_a_run_is_saved_when_the_contract_breaks():
    def fault(env, seen, *_):
        seen.clear()

    with pytest.raises(RunError, match="needs an observation"):
        train(lambda: Signal(fault), total_steps=999, num_envs=1, num_steps=256, minibatch_size=256)
    assert saved("run")["step"] == 256


@pytest.mark.parametrize(
    ("env", "settings", "reason"),
    [
        ("KuhnPoker-v1", {"stop_at_return": 1}, "against random play"),
        ("KuhnPoker-v1", {"self_imitation": 0.1}, "episodes of one agent"),
        ("KuhnPoker-v1", {"bonus": "count"}, "--bonus rnd"),
        (
            "KuhnPoker-v1",
            {"agents": {"opponents": "pool"}, "num_envs": 3, "minibatch_size": 8},
            "two games",
        ),
        ("KuhnPoker-v1", {"frame_stack": 2}, "--memory"),
        ("KuhnPoker-v1", {"agents": {"sides": [0, 1, 2]}}, "each of the 2 agents"),
        (Script, {"agents": {"opponents": "pool"}}, "agents that compete"),
        ("CartPole-v1", {"agents": {"sides": [0, 1]}}, "several agents"),
    ],
)
def test_what_cannot_work_is_refused_before_training(env, settings, reason):
    with pytest.raises(UsageError, match=reason):
        train(env, **settings)
    assert not Path("run").exists()


def test_check_plays_a_game(monkeypatch):
    monkeypatch.setattr("outrider.tools.check.MAX_STEPS", 200)
    findings = outrider.check("pettingzoo.classic.tictactoe_v3:env", num_envs=2)
    assert {finding.level for finding in findings} == {"ok"}, findings
    assert any("player_1 against player_2" in finding.text for finding in findings)


@pytest.mark.parametrize("env", ["KuhnPoker-v1", "LeducHoldem-v1"])
def test_envpools_poker_is_openspiels(env, judges, opened):
    """Also in more games than one batch of the pool holds, with some of them paused."""
    import pyspiel

    name, numbers = judges.POKER[env]
    game, envs, rng = pyspiel.load_game(name), opened(envs_of(env, 40)), np.random.default_rng(0)

    def dealt(states):
        done = [state for state in states if not state.is_chance_node()]
        more = [s.child(a) for s in states if s.is_chance_node() for a in s.legal_actions()]
        return done + dealt(more) if more else done

    def fits(state, i):
        shown = [envs.observations[key][i] for key in ("observation", "action_mask")]
        is_mover = state.current_player() == envs.observations["agent_index"][i]
        return is_mover and all(map(np.array_equal, judges.poker_view(state, env), shown))

    possible, playing = [dealt([game.new_initial_state()])] * 40, np.ones(40, bool)
    while playing.any():
        envs.pause(~playing)
        actions = envs.spaces.actions.sample(rng, 40, envs.observations["action_mask"])
        for i in np.flatnonzero(playing):
            move = numbers.index(actions[i, 0])
            possible[i] = dealt([state.child(move) for state in possible[i] if fits(state, i)])
        for episode in envs.step(actions)[1]:
            playing[episode.env] = False
            assert [*episode.extras.values()] in [s.returns() for s in possible[episode.env]]


@pytest.mark.parametrize(
    "env",
    [
        "pettingzoo.classic.rps_v2:env",
        "pettingzoo.classic.rps_v2:parallel_env",
        "pettingzoo.classic.connect_four_v3:env",
        "mpe2.simple_spread_v4:env",
        "mpe2.simple_speaker_listener_v4:parallel_env",
        "mpe2.simple_world_comm_v3:parallel_env",
        "SparrowMahjong-v1",
    ],
)
def test_published_games_train_and_play(env):
    run = train(env, eval_every=64)
    assert "eval/return_mean" in rows("run")[-1]
    if ":" in env:
        agent, game = outrider.load(run), outrider.make_env(run)
        first = game.reset(seed=0)
        for name in game.agents[:1] if first is None else game.agents:
            action, _ = agent.predict(first[0][name] if first else game.last()[0], agent=name)
            assert game.action_space(name).contains(action)


def test_self_play_finds_the_equilibrium_of_rock_paper_scissors():
    run = outrider.train(RockPaperScissors, total_steps=300_000, threads=1, quiet=True)
    for name in ("left", "right"):
        actions, _ = outrider.load(run, seed=0).predict(np.zeros(20_000, int), agent=name)
        assert np.bincount(actions) / 20_000 == pytest.approx([0.25, 0.5, 0.25], abs=0.04)
    assert "Win rate against earlier selves" in outrider.report(run, quiet=True).read_text()


def test_self_play_on_kuhn_poker_is_hard_to_exploit(judges):
    run = outrider.train("KuhnPoker-v1", total_steps=500_000, threads=1, eval_every=0, quiet=True)
    assert judges.exploitability(outrider.load(run), "KuhnPoker-v1") < 0.07


def test_the_judges_know_what_is_known(judges):
    class Perfect:
        def predict(self, planes, **_):
            board = planes[..., 0].astype(int) - planes[..., 1]
            return judges.minimax(tuple(board.ravel().tolist()))[1][0], None

    class Leftmost:
        def predict(self, planes, action_masks, **_):
            return np.argmax(action_masks), None

    assert judges.losses_to_perfect_play(Perfect()) == 0
    assert judges.losses_to_perfect_play(Leftmost()) > 0.5
    assert judges.wins_against_search(Leftmost(), games=10) < 0.5


def test_a_person_can_play_connect_four(monkeypatch, capsys):
    train("ConnectFour-v1", eval_every=0)
    answers = iter(["x", "9", *"1234567" * 42])
    monkeypatch.setattr("builtins.input", lambda _: next(answers))
    monkeypatch.setattr(sys, "argv", ["connect_four.py", "run"])
    monkeypatch.syspath_prepend(ROOT / "examples")
    importlib.import_module("connect_four").main()
    assert capsys.readouterr().out.endswith(("You win.\n", "The agent wins.\n", "A draw.\n"))
