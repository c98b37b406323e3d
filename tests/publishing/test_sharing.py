"""Publishing, and what every command does with an output."""

import base64
import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from helpers import TOYS, launch, train
from huggingface_hub import ModelCard
from toys import Match

import outrider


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
    train("CartPole-v1", "seeds/other", total_steps=6400, callback=lambda _: False)
    assert "differ in ppo.epochs" in command("publish", "seeds", "--to", "again")[2]


class StandInHub(BaseHTTPRequestHandler):
    """The few routes of the Hub that an upload and a download use."""

    def do_POST(self):
        body, files = self.rfile.read(int(self.headers["Content-Length"])), self.server.files
        answer = {"url": f"http://{self.headers['Host']}/me/agent", "errors": [], "warnings": []}
        if "/preupload/" in self.path:
            modes = {"uploadMode": "regular", "shouldIgnore": False}
            answer = {"files": [{"path": e["path"], **modes} for e in json.loads(body)["files"]]}
        elif "/commit/" in self.path:
            parts = [each["value"] for each in map(json.loads, body.splitlines())][1:]
            files |= {each["path"]: base64.b64decode(each["content"]) for each in parts}
            answer = {"commitUrl": f"{answer['url']}/commit/{'a' * 40}", "commitOid": "a" * 40}
        self.answer(200, json.dumps(answer).encode())

    def do_GET(self):
        data = self.server.files.get(self.path.removeprefix("/me/agent/resolve/").partition("/")[2])
        if data is None:
            return self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        tags = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": "a" * 40}
        return self.answer(200, data, tags)

    do_HEAD = do_GET  # noqa: N815

    def answer(self, status, data, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)


def test_the_real_client_publishes_to_a_hub_and_loads_from_it(tmp_path):
    def command(*arguments):
        process = launch(*arguments, env=hub)
        return *process.communicate(), process.returncode

    train("CartPole-v1")
    with ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.files = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_TOKEN": "stand-in"}
        hub |= {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub"), "NO_PROXY": "*"}
        hub |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_XET": "1", "HF_HUB_OFFLINE": "0"}
        _, error, status = command("publish", "run", "--to", "hf://me/agent")
        assert status == 0, error
        assert b"hf://me/agent" in server.files["README.md"] and "replay.mp4" in server.files
        out, error, _ = command("eval", "hf://me/agent", "--json")
        assert json.loads(out) == outrider.evaluate("run"), error
        _, error, status = command("eval", "hf://me/absent")
        assert (status, len(error.splitlines())) == (2, 1)
        server.shutdown()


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
