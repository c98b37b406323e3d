"""Logging to Weights & Biases. Its failure never stops training."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self

from outrider.config.keys import nest, values_of
from outrider.config.schema import Config
from outrider.config.sharing import shareable
from outrider.errors import require
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.system.atomic import write_atomically
from outrider.types import Metrics, Values

SECONDS_TO_CONNECT = 30
# The client would add the command line, paths, host, user, git remote and packages by itself.
NO_METADATA = {
    "x_disable_meta": True,
    "x_save_requirements": False,
    "sagemaker_disable": True,
    "host": "",
    "docker": "",
    "git_remote_url": "",
}


def import_wandb() -> ModuleType:
    return require("wandb", "wandb", "--wandb")


class Tracker:
    """A context that logs metrics to W&B. It does nothing unless `wandb.enabled`."""

    def __init__(self, config: Config, directory: RunDirectory, console: Console) -> None:
        self.config, self.directory, self.console = config, directory, console
        self._run: Any = None
        self._is_working = config.wandb.enabled

    def __enter__(self) -> Self:
        if self._is_working:
            with self._warning_on_failure():
                self._run = self._start()
                self._run.define_metric("*", step_metric="step")
        return self

    def log(self, metrics: Metrics) -> None:
        if not self._is_working:
            return
        with self._warning_on_failure():
            row: dict[str, Any] = dict(metrics)
            if (video := self.directory.videos / f"step-{metrics['step']}.mp4").exists():
                row["eval/video"] = import_wandb().Video(os.fspath(video), format="mp4")
            # W&B drops a row whose own step does not rise, as where a resume repeats some. Such
            # a row takes the next that is free, and charts place it by the metric `step`.
            self._run.log(row, step=max(int(metrics["step"]), self._run.step), commit=True)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._run is not None:
            with self._warning_on_failure():
                self._run.finish(exit_code=int(failure is not None))

    def _start(self) -> Any:
        wandb, settings = import_wandb(), self.config.wandb
        marker = self.directory.path / "wandb" / "run-id"  # so that a resume continues that run
        if not marker.exists():
            marker.parent.mkdir(exist_ok=True)
            write_atomically(marker, uuid.uuid4().hex[:12].encode())
        options: Values = {"init_timeout": SECONDS_TO_CONNECT, "login_timeout": SECONDS_TO_CONNECT}
        config, name = values_of(self.config), self.directory.path.resolve().name
        if not settings.share_strings:
            config = shareable(config)
            name = f"{config['env.id']}-{self.config.algo}-seed{self.config.run.seed}"
            options |= NO_METADATA | {"disable_git": not settings.save_code}
        return wandb.init(
            save_code=settings.save_code,
            project=settings.project,
            entity=settings.entity,
            group=settings.group,
            job_type=settings.job_type,
            name=settings.name or name,
            id=marker.read_text().strip(),
            resume="allow",
            reinit="create_new",
            dir=self.directory.path,
            config=nest(config),
            allow_val_change=True,
            settings=wandb.Settings(console="off", **options),
        )

    @contextmanager
    def _warning_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_working = False
            self.console.warn(f"W&B failed, and training goes on without it: {error!s:.300}")
