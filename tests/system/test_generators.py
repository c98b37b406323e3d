"""GPUs' generators, for which CPU ones stand in behind torch's own functions."""

from types import SimpleNamespace

import pytest
import torch
from helpers import assert_same_run, rows, train
from toys import Match

import outrider
from outrider.system import generators
from outrider.system.generators import Generators, own_globals, positions


def forget():
    generators._on_mps.cache_clear()
    generators._seed_cuda_when_it_starts.cache_clear()


@pytest.fixture(params=["cuda", "mps"])
def gpu(request, monkeypatch):
    """`draw` uses the last GPU. As in torch, CUDA starts at the first draw, with a random seed."""
    own, waiting = [torch.Generator(), torch.Generator()], []
    for each in own:
        each.seed()
    if request.param == "mps":
        monkeypatch.setattr(torch.mps, "is_available", lambda: True)
        monkeypatch.setattr(torch._C, "_has_mps", True)
        monkeypatch.setattr(torch.mps, "_default_mps_generator", own[-1])
    monkeypatch.setattr(torch.cuda, "_queued_calls", waiting)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: pytest.fail("CUDA was started"))

    def draw():
        if request.param == "cuda" and not torch.cuda.is_initialized():
            monkeypatch.setattr(torch.cuda, "default_generators", tuple(own))
            for call, _ in waiting:
                call()
            monkeypatch.setattr(torch.cuda, "_initialized", True)
        return torch.rand(1, generator=own[-1]).item()

    forget()
    yield SimpleNamespace(draw=draw, generator=own[-1])
    forget()


def first_draws(seed, count=1):
    generator = torch.Generator().manual_seed(seed)
    return [torch.rand(1, generator=generator).item() for _ in range(count)]


def test_a_stream_seeds_a_gpu_that_starts_within_it_and_gives_the_caller_its_own_back(gpu):
    with own_globals(5):
        with own_globals(6):
            assert [gpu.draw()] == first_draws(6)
        callers = [gpu.draw()]
        with own_globals(7):
            assert [gpu.draw()] == first_draws(7)
        assert [*callers, gpu.draw()] == first_draws(5, 2)


def test_streams_take_turns_on_a_gpu(gpu):
    streams, drawn = [], [[], []]
    for seed in (1, 2):
        with own_globals(seed):
            streams.append(Generators())
    with own_globals():
        for i in (0, 1, 1, 0):
            streams[i].install()
            drawn[i].append(gpu.draw())
            streams[i].capture()
        before, _ = positions(), gpu.draw()
        assert positions() != before
    assert drawn == [first_draws(1, 2), first_draws(2, 2)]


def test_a_run_that_draws_on_a_gpu_repeats_and_resumes_exactly(gpu):
    class Lucky(Match):
        def outcome(self, action):
            return gpu.draw(), self.t == 5, False

    class Noisy(outrider.Bonus):
        def score(self, rollout):
            return torch.rand(rollout.shape) * gpu.draw()

    settings = {"bonus": Noisy, "speed.fast_paths": False}
    whole = train(Lucky, "whole", **settings)
    parts = train(Lucky, "parts", callback=lambda _: False, **settings)
    callers = gpu.generator.manual_seed(99).get_state()
    outrider.resume(parts, env=Lucky, bonus=Noisy, quiet=True)
    assert_same_run(whole, parts)
    assert torch.equal(gpu.generator.get_state(), callers)
    assert len({each["return"] for each in rows(whole, "episodes")[:4]}) == 4
