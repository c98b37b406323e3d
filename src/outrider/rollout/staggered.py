"""Collecting from a vector whose environments each spend a step on their reset.

That step is no transition, so environments fall out of step. The vector is stepped until each has
made T real ones, and the rollout takes the last T of each.
"""

from typing import cast

import numpy as np
import torch

from outrider.envs.episodes import Episode
from outrider.envs.vector_backend import VectorBackend
from outrider.rollout.actors import Feed
from outrider.rollout.collector import Collector
from outrider.rollout.storage import Rollout


class StaggeredCollector(Collector):
    @torch.no_grad()
    def _collect(self, stride: int) -> Rollout:
        pool, envs, wanted, start = self.pool, self.envs, self.num_steps, self.step
        shape = 2 * wanted, envs.num_envs  # no two steps in a row are resets
        stacks = np.zeros((shape[0] + 1, shape[1], pool.frame_stack), np.int64)
        next_stacks, starts = np.empty_like(stacks[1:]), np.ones(stacks.shape[:2], bool)
        rewards, terminated = np.empty(shape), np.empty(shape, bool)
        has_next, is_real = np.ones(shape, bool), np.zeros(shape, bool)
        stacks[0], starts[0] = pool.restart(self.current), self.starts
        acting, episodes = self.actor.begin(Feed(pool, stacks, starts), self.carry), list[Episode]()
        made, t = np.zeros(shape[1], int), 0

        while made.min() < wanted:
            commands = acting.act(t)
            self.clock.lap("acting")
            self.step = start + (int(made.min()) + 1) * stride
            step, finished = envs.step(commands, self.step)
            self.clock.lap("simulator")

            idle, newest = cast(VectorBackend, envs.backend).idle, pool.add(step.observations)
            envs.lengths[idle], is_real[t], starts[t + 1] = 0, ~idle, step.done | idle
            next_stacks[t] = np.column_stack([stacks[t, :, 1:], newest])
            stacks[t + 1] = np.where(starts[t + 1, :, None], newest[:, None], next_stacks[t])
            if finished:
                next_stacks[t, step.done, -1] = pool.add(step.final_obs)
            if envs.without_final is not None:
                has_next[t, envs.without_final] = False
            rewards[t], terminated[t] = step.rewards, step.terminated
            made, t, episodes = made + ~idle, t + 1, episodes + finished

        times, everyone = np.argsort(is_real, axis=0, kind="stable")[-wanted:], np.arange(shape[1])
        kept, edges = (times, everyone), (np.vstack([times, np.full_like(made, t)]), everyone)
        carries, actions, log_probs, values = acting.finish()
        self.current, self.starts = pool.pack(stacks[t]), starts[t].copy()
        self.carry, first = carries[t].clone(), starts[edges]
        if not self.actor.carry_size:  # episodic bonuses must hear of a start that is left out
            first[0] |= (starts[:-1] & (np.arange(shape[0])[:, None] < times[0])).any(axis=0)
        rollout = Rollout(
            pool=pool,
            stacks=stacks[edges],
            next_stacks=next_stacks[kept],
            starts=first,
            carries=carries[np.vstack([times[:1], times + 1]), everyone],
            actions=actions[kept],
            log_probs=log_probs[kept],
            values=values[kept],
            rewards=rewards[kept],
            terminated=terminated[kept],
            episodes=episodes,
            has_next=has_next[kept],
        )
        self.clock.lap("acting")
        return rollout
