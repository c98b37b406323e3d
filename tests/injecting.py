"""Puts each fault into a copy of the source, and checks that its test then fails."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
# The fault, its file, the right code, the wrong code, and words of the test that must fail.
FAULTS = [
    (
        "a time limit is death",
        "learn/advantages.py",
        "~(rollout.terminated[..., None] &",
        "~(rollout.ended[..., None] &",
        "time_limit_is_not_death",
    ),
    (
        "a cut bootstraps from the reset",
        "learn/advantages.py",
        "np.where(self.episodic, final, next_values[truncated])",
        "next_values[truncated]",
        "a_cut_bootstraps",
    ),
    (
        "both flags bootstrap",
        "envs/reading.py",
        "reward, bool(terminated), done",
        "reward, bool(terminated and not truncated), done",
        "a_cut_bootstraps",
    ),
    (
        "a non-episodic stream bootstraps from the final observation",
        "learn/advantages.py",
        "np.where(self.episodic, final, next_values[truncated])",
        "final",
        "non_episodic",
    ),
    (
        "the reset is a transition",
        "rollout/feeds.py",
        "= pool.add(step.final_obs)",
        "= newest[step.done]",
        "obeys_the_physics",
    ),
    (
        "the return filter runs across environments",
        "learn/streams.py",
        "discounted_sums(rewards, discounts, self.sums)",
        "discounted_sums(rewards.T, discounts.T, 0).T",
        "return_filter",
    ),
    (
        "the predictor trains on the current frame",
        "explore/bonuses/rnd.py",
        "rollout.next_stacks[..., -1].ravel()[steps]",
        "rollout.stacks[:-1, :, -1].ravel()[steps]",
        "predictor_trains_on_the_inputs",
    ),
    (
        "the predictor trains under newer statistics",
        "explore/bonuses/base.py",
        "    raw = scores.detach()",
        "    bonus.observe(rollout)\n    raw = scores.detach()",
        "predictor_trains_on_the_inputs",
    ),
    (
        "normalisers move between acting and updating",
        "trainer.py",
        "        for phase in self.phases:\n            metrics",
        "        self.observe(rollout)\n        for phase in self.phases:\n            metrics",
        "ratio_is_one",
    ),
    (
        "the update forgets the memory",
        "rollout/storage.py",
        "starts, carry, rows)",
        "starts, 0 * carry, rows)",
        "ratio_is_one",
    ),
    (
        "the update forgets the mask",
        "rollout/storage.py",
        "Inputs(self.pool.stacked(stacks),",
        "Inputs({k: v for k, v in self.pool.stacked(stacks).items() if k != 'action_mask'},",
        "ratio_is_one",
    ),
    (
        "log-probabilities are of the clipped action",
        "nets/actor_critic.py",
        "policy.log_prob(sample)",
        "policy.log_prob(sample.clamp(-1, 1))",
        "old_log_probabilities",
    ),
    (
        "the critic is fitted to advantages",
        "learn/advantages.py",
        "return advantages, values + errors",
        "return advantages, errors",
        "lambda_returns",
    ),
    (
        "the critic is fitted to one step",
        "learn/advantages.py",
        "return advantages, values + errors",
        "return advantages, rewards + discounts * next_values",
        "lambda_returns",
    ),
    (
        "memory leaks across episodes",
        "nets/memory.py",
        "hidden.masked_fill(start[:, None], 0)",
        "hidden",
        "memory_does_not_leak",
    ),
    (
        "a constant input divides by zero",
        "nets/normalizer.py",
        "1e-8 + 1e-6 * np.abs(self.moments.mean)",
        "0",
        "degenerate",
    ),
    (
        "a deviation underflows",
        "nets/heads.py",
        "log_std.clamp(*LOG_STD_RANGE)",
        "log_std",
        "degenerate",
    ),
    (
        "environment i has seed + i",
        "envs/envpool_backend.py",
        "self.seeds.integer(i, self.number)",
        "self.seeds.seed + i",
        "streams_differ",
    ),
    (
        "evaluation has training's seeds",
        "experiment/saved.py",
        "Purpose.TEST",
        "Purpose.TRAINING",
        "share_an_environment_seed",
    ),
    (
        "scores are clipped",
        "envs/vector.py",
        "self.scores += step.rewards",
        "self.scores += np.sign(step.rewards)",
        "raw_score",
    ),
    (
        "extras come from the reset",
        "envs/gymnasium_backend.py",
        "with_sums(scalars_of(info),",
        "with_sums(scalars_of(self.envs[i].reset()[1]),",
        "extras_come",
    ),
    (
        "evaluation keeps the first to finish",
        "evaluation/playing.py",
        "if shares[episode.env]:\n                    shares[episode.env] -= 1",
        "if shares.any():\n                    shares[shares.argmax()] -= 1",
        "short_and_long",
    ),
    (
        "a saved agent lacks its normaliser",
        "nets/normalizer.py",
        '"mean", torch.zeros(shape))',
        '"mean", torch.zeros(shape), persistent=False)',
        "keeps_its_normaliser",
    ),
    (
        "a resume forgets the best score",
        "experiment/runner.py",
        '"scoreboard", "best", ',
        '"scoreboard", ',
        "every_update and Aim",
    ),
    (
        "a resume repeats log rows",
        "runs/logs.py",
        "if record_step > step:",
        "if False:",
        "logs_are_cut_back",
    ),
    (
        "a setting is accepted and ignored",
        "experiment/plan.py",
        "    refuse_ignored(config, draft.layers, task)\n",
        "",
        "a_setting_without_effect_is_refused",
    ),
    (
        "there is one update too many",
        "experiment/runner.py",
        "self.step >= self.config.run.total_steps",
        "self.step > self.config.run.total_steps",
        "reaches_the_budget",
    ),
    (
        "the compiled predictor trains on the current frame",
        "fast/kernels/novelty.py",
        "steps.rollout.next_stacks[..., -1]",
        "steps.rollout.stacks[:-1, :, -1]",
        "predictor_trains_on_the_inputs",
    ),
    (
        "the compiled update forgets the mask",
        "fast/kernels/heads.py",
        "if masks := graph.source.stored.get(MASK):",
        "if masks := noise and graph.source.stored.get(MASK):",
        "ratio_is_one",
    ),
    (
        "compiled log-probabilities are of the clipped action",
        "fast/kernels/policy.py",
        "z = (action - means",
        "z = (clamp(action, -ONE, ONE) - means",
        "old_log_probabilities",
    ),
    (
        "a compiled deviation underflows",
        "fast/kernels/policy.py",
        "map(np.float32, LOG_STD_RANGE)",
        "np.float32(-200), np.float32(200)",
        "degenerate",
    ),
    (
        "the compiled update forgets the memory",
        "fast/kernels/epochs.py",
        "rollout.carries.contiguous()",
        "0 * rollout.carries",
        "ratio_is_one",
    ),
    (
        "compiled memory leaks across episodes",
        "fast/kernels/memory.py",
        "ZERO if is_start else values[i]",
        "values[i]",
        "memory_does_not_leak",
    ),
]
# The faults in code that kernels replace. Each has its twin in a kernel, just above.
TORCH_ALONE = (
    "the predictor trains on the current frame",
    "the update forgets the memory",
    "the update forgets the mask",
    "memory leaks across episodes",
    "log-probabilities are of the clipped action",
    "a deviation underflows",
)
TESTS = [
    "tests/test_faults.py",
    "tests/experiment/test_resume.py",
    "tests/algorithms/test_options.py",
]


def is_caught(name, file, right, wrong, words):
    """On each path that runs the code, without the tests of the other."""
    others = ["in_torch"] * (name not in TORCH_ALONE)
    others += ["in_kernels"] * (not file.startswith("fast/"))
    with tempfile.TemporaryDirectory() as folder:
        # The compiled kernels are copied too, and stay valid unless the fault is in one.
        path = Path(shutil.copytree(ROOT / "src", f"{folder}/src"), "outrider", file)
        path.write_text(path.read_text().replace(right, wrong))
        options = {"cwd": ROOT, "env": {**os.environ, "PYTHONPATH": f"{folder}/src"}}
        for other in others:
            command = [sys.executable, "-m", "pytest", "-xq", "-k", f"{words} and not {other}"]
            if subprocess.run([*command, *TESTS], capture_output=True, **options).returncode != 1:
                return False
    return True


if __name__ == "__main__":
    missed = 0
    for name, *fault in FAULTS:
        if any(word in name for word in sys.argv[1:] or [""]):
            caught = is_caught(name, *fault)
            missed += not caught
            print(f"{'caught' if caught else 'MISSED'}: {name}", flush=True)
    sys.exit(missed)
