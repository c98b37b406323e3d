"""Publishing, and what every command does with an output."""

import base64
import hashlib
import json
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import TOYS, train
from huggingface_hub import ModelCard, constants
from toys import Counting, Match

import outrider
from outrider.tools import publish


def test_publishing_picks_the_best_seed_and_the_folder_loads(command):
    for seed, steps in enumerate((64, 3200, 64)):
        stop = lambda metrics, steps=steps: metrics["step"] < steps  # noqa: E731
        train("CartPole-v1", f"seeds/{seed}", seed=seed, total_steps=6400, epochs=4, callback=stop)
    assert command("publish", "seeds", "--to", "out", "--episodes", 30)[0] == 0
    names = {each.name for each in Path("out").iterdir()}
    assert names == {"README.md", "config.toml", "model.safetensors", "replay.mp4"}
    card = ModelCard.load("out/README.md")
    assert "| 1 (published) |" in card.text and "--config config.toml --seed 2" in card.text
    scores = outrider.evaluate("out", 30)
    assert scores == outrider.evaluate("seeds/1", 30)
    assert card.data.eval_results[0].metric_value.startswith(f"{scores['return_mean']:.2f}")
    assert (
        outrider.train(config="out/config.toml", total_steps=1, quiet=True).summary["steps"] == 64
    )
    assert train("CartPole-v1", "tuned", init_from="out", total_steps=1).summary["steps"] == 64
    assert "--init-from" in command("resume", "out")[2]
    train("CartPole-v1", "seeds/other", total_steps=6400, epochs=3, callback=lambda _: False)
    assert "differ in ppo.epochs" in command("publish", "seeds", "--to", "again")[2]


@pytest.mark.parametrize("length", [8, 9])
def test_a_card_says_when_its_score_counts_cut_episodes(length, command):
    train(lambda: Counting(length, True, False), total_steps=64, **{"eval.max_episode_steps": 8})
    assert command("publish", "run", "--to", "out", "--episodes", 3)[0] == 0
    card = ModelCard.load("out/README.md")
    places = card.text, card.data.eval_results[0].metric_name
    said = ["3 of 3 episodes truncated" in place for place in places]
    assert [*said, "not ended after 8 steps" in card.text] == [length == 9] * 3


class StandInHub(BaseHTTPRequestHandler):
    """The few routes of the Hub that an upload and a download use."""

    def do_POST(self):
        body, files = self.rfile.read(int(self.headers["Content-Length"])), self.server.files
        answer = {"url": f"http://{self.headers['Host']}/me/agent", "errors": [], "warnings": []}
        self.server.posted.append(self.path)
        if self.path.endswith("/repos/create"):
            if self.server.about:  # as on the Hub, it stays as it is
                return self.answer(409, json.dumps(answer).encode())
            asked = json.loads(body)
            is_private = asked.get("private") or asked.get("visibility") == "private"
            self.server.about = {"id": "me/agent", "private": bool(is_private)}
        elif "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            answer = {"files": [{"path": e["path"], **modes} for e in json.loads(body)["files"]]}
        elif "/commit/" in self.path:
            parts = [each["value"] for each in map(json.loads, body.splitlines())][1:]
            files |= {each["path"]: base64.b64decode(each["content"]) for each in parts}
            answer = {"commitUrl": f"{answer['url']}/commit/{'a' * 40}", "commitOid": "a" * 40}
        return self.answer(200, json.dumps(answer).encode())

    def do_GET(self):
        if self.path.startswith("/api/models/me/agent"):
            if self.server.failure or not self.server.about:
                status, code = self.server.failure or (404, "RepoNotFound")
                return self.answer(status, b"", {"X-Error-Code": code})
            return self.answer(200, json.dumps(self.server.about).encode())
        data = self.server.files.get(self.path.removeprefix("/me/agent/resolve/").partition("/")[2])
        if data is None:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        tags = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": "a" * 40}
        return self.answer(200, data, tags)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        """Standard error is the command's alone."""

    def answer(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)


@contextmanager
def serving(about=None, failure=None):
    """`about` is what the Hub says of a repository that exists, unless it answers `failure`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.files, server.posted, server.about, server.failure = {}, [], about, failure
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def hub_at(monkeypatch, tmp_path):
    """Points the real client at a stand-in, and lets it reach nothing else."""
    train("CartPole-v1", total_steps=64)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_TOKEN", "stand-in")
    monkeypatch.setenv("NO_PROXY", "*")
    for name, value in {"OFFLINE": False, "DISABLE_XET": True, "DISABLE_TELEMETRY": True}.items():
        monkeypatch.setattr(constants, f"HF_HUB_{name}", value)
    monkeypatch.setattr(publish, "MAX_FRAMES", 2)

    def only_loopback(address, *arguments, real=socket.create_connection, **options):
        if address[0] != "127.0.0.1":
            pytest.fail(f"the client tried to reach {address}")
        return real(address, *arguments, **options)

    monkeypatch.setattr(socket, "create_connection", only_loopback)

    def at(server):
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)

    return at


@pytest.fixture
def publish_privately(command, hub_at):
    """Gives the status, the error, and whether the agent was evaluated."""

    def to(server):
        hub_at(server)
        status, out, error = command("publish", "run", "--to", "hf://me/agent", "--private")
        return status, error, "run: " in out

    return to


def test_private_is_refused_at_once_unless_the_repository_is_known_to_be(publish_privately):
    public = {"id": "me/agent", "private": False}
    for about, failure, message in [
        (public, None, "is public"),
        ({"id": "me/agent"}, None, "may be public"),
        (public, (400, ""), "cannot upload"),
        (public, (403, "GatedRepo"), "cannot upload"),
    ]:
        with serving(about, failure) as server:
            status, error, has_evaluated = publish_privately(server)
        assert (status, message in error, has_evaluated, server.posted) == (2, True, False, [])


def test_private_is_checked_again_just_before_the_upload(publish_privately, monkeypatch):
    def meanwhile(*arguments):
        server.about = {"id": "me/agent", "private": False}
        return "A card"

    monkeypatch.setattr(publish, "model_card", meanwhile)
    with serving() as server:
        status, error, _ = publish_privately(server)
    assert (status, "is public" in error, server.posted) == (2, True, ["/api/repos/create"])


@pytest.mark.parametrize("about", [None, {"id": "me/agent", "private": True}])
def test_private_uploads_to_a_new_or_private_repository(about, publish_privately):
    with serving(about) as server:
        assert publish_privately(server)[::2] == (0, True)
        assert server.about["private"] and "model.safetensors" in server.files
        status, error, has_evaluated = publish_privately(server)
    assert (status, "--force" in error, has_evaluated) == (2, True, False)


def test_the_real_client_publishes_to_a_hub_and_loads_from_it(command, hub_at):
    with serving() as server:
        hub_at(server)
        status, _, error = command("publish", "run", "--to", "hf://me/agent")
        assert status == 0, error
        assert b"hf://me/agent" in server.files["README.md"] and "replay.mp4" in server.files
        _, out, error = command("eval", "hf://me/agent", "--json")
        assert json.loads(out) == outrider.evaluate("run"), error
        status, _, error = command("eval", "hf://me/absent")
        assert (status, len(error.splitlines())) == (2, 1)


OUTPUTS = {
    "eval RUN --video": "a.mp4",
    "collect RUN --episodes 1 --out": "data",
    "export RUN --out": "a.onnx",
    "report RUN --out": "a.html",
    "publish RUN --to": "folder",
}


@pytest.mark.parametrize("line", OUTPUTS)
def test_a_bad_run_or_output_gets_a_message_and_nothing_is_touched(line, command):
    train("CartPole-v1")
    Path("empty").mkdir()
    (taken := Path(OUTPUTS[line])).write_text("mine")
    before = sorted(Path().rglob("*"))
    for run, out, message in [
        ("absent", f"new-{taken}", "there is no run"),
        ("empty", f"new-{taken}", "empty"),
        ("run", taken, "already exists"),
        ("run", taken / taken, "cannot write"),
    ]:
        status, _, error = command(*line.replace("RUN", run).split(), out)
        assert (status, message in error) == (2, True), error
    assert (sorted(Path().rglob("*")), taken.read_text()) == (before, "mine")


@pytest.mark.parametrize(
    ("module", "line"),
    [
        ("minari", "collect run --episodes 1 --out data"),
        ("minari", "train CartPole-v1 --eval.dataset"),
        ("onnxscript", "export run --out a.onnx"),
        ("huggingface_hub", "publish run --to hf://me/agent"),
        ("wandb", "train CartPole-v1 --wandb"),
    ],
)
def test_a_missing_extra_names_its_package(module, line, command, monkeypatch):
    train("CartPole-v1")
    monkeypatch.setitem(sys.modules, module, None)
    status, _, error = command(*line.split())
    assert (status, f'pip install "{module}' in error) == (2, True)
    assert [each.name for each in Path().iterdir()] == ["run"]


def test_a_card_has_no_local_paths_and_no_other_tasks_score(command):
    train(f"{TOYS}:Match")
    assert "--env" in command("publish", "run", "--to", "out", "--env", f"{TOYS}:Masked")[2]
    assert command("publish", "run", "--to", "out", "--greedy")[0] == 0
    for file in Path("out").iterdir():
        assert b"toys.py:Match" in file.read_bytes()
        assert bytes(TOYS.parent) not in file.read_bytes()
    assert outrider.evaluate("out", env=Match) == outrider.evaluate("run", greedy=True)
