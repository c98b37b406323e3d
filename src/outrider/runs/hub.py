"""Agents on the Hugging Face Hub, named as hf://OWNER/NAME."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from outrider.errors import UsageError, require
from outrider.runs.directory import RunDirectory

FILE = RunDirectory(Path()).published.name


def repository_of(place: str | os.PathLike[str]) -> str | None:
    """Return OWNER/NAME, or None for a local path."""
    if not (text := os.fspath(place)).startswith("hf:/"):
        return None
    if not (parts := re.fullmatch(r"hf:/+([\w.-]+/[\w.-]+)/?", text)):
        raise UsageError(f"{text} should look like hf://OWNER/NAME.")
    return parts[1]


def download(repository: str) -> Path:
    """Download a published agent, and return its folder."""
    with _hub_client("download", repository) as hub:
        return Path(hub.hf_hub_download(repository, FILE)).parent


def refuse_unfit(repository: str, replace: bool, private: bool) -> None:
    """Raise now for what `upload` would refuse, without creating anything."""
    with _hub_client("upload to", repository) as hub:
        try:
            _refuse_unfit(hub.HfApi(), repository, replace, private)
        except hub.errors.RepositoryNotFoundError as error:
            if isinstance(error, hub.errors.GatedRepoError):  # so it does exist
                raise


def upload(folder: Path, repository: str, replace: bool, private: bool) -> None:
    with _hub_client("upload to", repository) as hub:
        api = hub.HfApi()
        api.create_repo(repository, private=private or None, exist_ok=True)
        _refuse_unfit(api, repository, replace, private)  # one that exists keeps its visibility
        files = [hub.CommitOperationAdd(path.name, path) for path in sorted(folder.iterdir())]
        api.create_commit(repository, files, commit_message="Publish an Outrider agent")


def _refuse_unfit(api: Any, repository: str, replace: bool, private: bool) -> None:
    if private and (found := api.model_info(repository).private) is not True:
        state = "is public" if found is False else "may be public: the Hub does not say"
        raise UsageError(
            f"hf://{repository} {state}, so nothing was uploaded. Make it private in its settings"
            " on the Hub, choose another name, or leave --private out."
        )
    if not replace and api.file_exists(repository, FILE):
        raise UsageError(f"hf://{repository} already holds an agent. Add --force to replace it.")


@contextmanager
def _hub_client(verb: str, repository: str) -> Iterator[Any]:
    hub = require("huggingface_hub", "huggingface_hub", "hf://")
    try:
        yield hub
    except UsageError:
        raise
    except Exception as error:  # the client raises its own errors, its HTTP library's, and OSError
        cause = " ".join(str(error).split())[:200]
        raise UsageError(
            f"cannot {verb} hf://{repository}: {cause} Check the name, the network and your"
            " login (hf auth login)."
        ) from None
