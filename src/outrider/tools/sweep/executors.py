"""Where a sweep's runs train: in local processes, or on a Ray cluster."""

import math
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

import outrider
from outrider.config.code import Code
from outrider.config.layers import Layer, merge
from outrider.errors import RunError, UsageError, require
from outrider.experiment.launch import launch
from outrider.experiment.request import Request
from outrider.runs.console import Console
from outrider.system.atomic import staged
from outrider.system.child import Child
from outrider.system.devices import kind_of, share_gpus
from outrider.system.machine import usable_cpus
from outrider.tools.recorders import RECORDERS
from outrider.types import State, Values

Files = dict[str, bytes]


class Executor(Protocol):
    jobs: int

    def train(self, settings: Values, code: Code, folder: Path, until: float) -> None:
        """Start or resume the run in `folder`, up to the share `until` of its steps."""

    def close(self) -> None: ...


def train_until(settings: Values, code: Code, folder: Path, until: float) -> None:
    request = Request([Layer.of(settings, "the sweep")], code)
    limits: list[float] = []

    def is_below_limit(metrics: State) -> bool:
        if not limits:  # the budget may come from a preset, so it is known only now
            limits.append(until * merge([Layer.from_file(folder / "config.toml")]).run.total_steps)
        return bool(metrics["step"] < limits[0])

    launch(request, folder, "auto", [is_below_limit], Console(quiet=True), RECORDERS)


def _device_of(settings: Values) -> str:
    layer = Layer("the sweep", {"run.device": settings.get("run.device", "auto")})
    return merge([layer]).run.device


def _train_here(gpus: str, *arguments: Any) -> None:
    if gpus:  # its own workers inherit this
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus
    # Die at once until there is something to save. A handler would raise again while exiting.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    train_until(*arguments)


class LocalExecutor:
    """Trains each run in a new process, so that a crash stops no other."""

    def __init__(self, jobs: int | None, runs: int, cpus_a_run: int) -> None:
        self.jobs = min(jobs or max(usable_cpus() // cpus_a_run, 1), runs)
        self._threads = max(usable_cpus() // self.jobs // cpus_a_run, 1)
        self._children: set[Child] = set()
        self._free_gpus = share_gpus(self.jobs)
        self._guard, self._is_closed = threading.Lock(), False

    def train(self, settings: Values, code: Code, folder: Path, until: float) -> None:
        with self._guard:
            if self._is_closed:
                raise RunError("the sweep was stopped")
            self._children.add(child := Child("the run"))
            gpus = self._free_gpus.pop(0)
        try:
            own = gpus if _device_of(settings) in ("auto", "cuda") else ""
            settings = {"run.threads": self._threads, **settings}
            child.call(_train_here, own, settings, code, folder, until)
        finally:
            child.end()
            self._free_gpus.append(gpus)
            self._children.discard(child)

    def close(self) -> None:
        """Make the runs in progress save and stop."""
        with self._guard:
            self._is_closed = True
        while children := [*self._children]:  # one that is just starting does not listen yet
            for child in children:
                child.process.terminate()
            time.sleep(0.2)


class RayExecutor:
    """Trains on Ray. A run's folder travels with its task, so no shared disk is needed."""

    def __init__(self, address: str, jobs: int | None, cpus_a_run: int) -> None:
        self._ray, self._cpus = require("ray", "ray", "A sweep on a cluster"), cpus_a_run
        self._connection = ExitStack()
        self._connection.enter_context(_connected(self._ray, address))
        resources = self._ray.cluster_resources()
        self.jobs = jobs or max(int(resources.get("CPU", 1)) // cpus_a_run, 1)
        gpus = resources.get("GPU", 0)  # Ray gives a task only what it asks for, in steps of 1e-4
        self._gpus = 10_000 // math.ceil(self.jobs / gpus) / 10_000 if gpus else 0
        self._tasks: set[Any] = set()
        self._guard, self._is_closed = threading.Lock(), False

    def train(self, settings: Values, code: Code, folder: Path, until: float) -> None:
        gpus = self._gpus if kind_of(_device_of(settings)) in ("auto", "cuda") else 0
        remote = self._ray.remote(num_cpus=self._cpus, num_gpus=gpus, max_calls=1)(_train_elsewhere)
        arguments = {"run.threads": 1, **settings}, code, _pack(folder), until, outrider.__version__
        with self._guard:
            if self._is_closed:  # without a connection, Ray would start a cluster of its own
                raise RunError("the sweep was stopped")
            self._tasks.add(task := remote.remote(*arguments))
        try:
            files, failure = self._ray.get(task)
        except self._ray.exceptions.RayError as error:
            raise RunError(f"Ray lost the run: {error}") from None
        finally:
            self._tasks.discard(task)
        if files:
            with staged(folder, replace=True) as draft:
                _unpack(files, draft)
        if failure:
            raise RunError(failure)

    def close(self) -> None:
        """Cancel the runs in progress, and disconnect if this executor connected."""
        with self._guard:
            self._is_closed = True
        with self._connection:
            for task in [*self._tasks]:
                self._ray.cancel(task, force=True)
            while self._tasks:  # their threads still need the connection
                time.sleep(0.05)


@contextmanager
def _connected(ray: Any, address: str) -> Iterator[None]:
    """Connect to Ray for a while, or use the connection that the caller has and leave it open."""
    if ray.is_initialized():
        if not _may_name(ray, address, own := ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"this process is connected to Ray at {own}, not at {address}. Give ray='auto' to"
                " use that cluster, or call ray.shutdown() first."
            )
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise UsageError(
            f"cannot reach Ray at {address}: {error!s:.200} Start it with: ray start --head"
        ) from None
    finally:
        with suppress(TypeError, ValueError):  # only the main thread has handlers
            signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own there for good
    try:
        yield
    finally:
        ray.shutdown()


def _may_name(ray: Any, address: str, cluster: str) -> bool:
    """Return whether `address` may name the cluster whose head is at HOST:PORT."""
    if "://" in address or ":" not in address:  # Ray Client's, or auto
        return True

    def resolved(place: str) -> tuple[str, str]:
        host, _, port = place.rpartition(":")
        with suppress(OSError):
            host = socket.gethostbyname(host)
        return ray.util.get_node_ip_address() if host.startswith("127.") else host, port

    return resolved(address) == resolved(cluster)


def _train_elsewhere(
    settings: Values, code: Code, files: Files, until: float, version: str
) -> tuple[Files, str]:
    """Train on a node. Return the run's files, and the error if it failed."""
    if version != outrider.__version__:
        return {}, f"the cluster has Outrider {outrider.__version__}. Install {version} there."
    with tempfile.TemporaryDirectory() as scratch:
        _unpack(files, folder := Path(scratch) / "run")
        try:
            train_until(settings, code, folder, until)
        except Exception as error:
            return _pack(folder), f"{type(error).__name__}: {error}"
        return _pack(folder), ""


def _pack(folder: Path) -> Files:
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _unpack(files: Files, folder: Path) -> None:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
