"""Fills the user's hub cache, which `vllm serve` and transformers share."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import HFValidationError
from tqdm import tqdm

from shunter import EngineFailure, ModelSpec, Progress
from shunter_engines.vllm import source
from shunter_engines.vllm.checkpoint import Checkpoint

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]

Report = Callable[[Progress], None]


def download(repo: str, spec: ModelSpec, report: Report) -> None:
    """The weights come last, so a download that was killed never passes for a whole model."""
    access: dict[str, Any] = {
        "cache_dir": source.cache_dir(spec),
        "token": spec.options.get("hf_token"),
    }
    report(Progress(step=f"listing {repo}"))
    try:
        folder = snapshot_download(
            repo,
            revision=source.revision(spec),
            allow_patterns=_SMALL_FILES,
            ignore_patterns="*/*",
            tqdm_class=_meter(lambda progress: None, ""),
            **access,
        )
        checkpoint = Checkpoint(Path(str(folder)))
        for file in checkpoint.weights():
            name = file.relative_to(checkpoint.folder).as_posix()
            meter = _meter(report, f"downloading {name}")
            hf_hub_download(repo, name, revision=checkpoint.folder.name, tqdm_class=meter, **access)
    except EngineFailure:
        raise
    except Exception as error:  # each major version raises another HTTP library's errors
        raise _failure(repo, error) from error
    source.require_whole(checkpoint, spec)


def _meter(report: Report, step: str) -> Any:
    """A progress bar class that reports where it would draw."""

    class Meter(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **settings: Any) -> None:
            settings.pop("name", None)
            quiet = {"file": io.StringIO(), "disable": False, "mininterval": 0.2}
            super().__init__(*args, **settings | quiet)

        def display(self, *args: Any, **settings: Any) -> None:
            report(Progress(step=step, done=int(self.n), total=self.total))

    return Meter


def _failure(repo: str, error: Exception) -> EngineFailure:
    cause = error.__cause__ or error
    response = getattr(error, "response", None) or getattr(cause, "response", None)
    status = getattr(response, "status_code", None)
    if status in (401, 403):  # without a token, a name that does not exist gets 401 too
        return EngineFailure(
            f"The hub refused access to {repo} (HTTP {status}). Check the spelling. If the model "
            "is gated or private, set HF_TOKEN to a token of an account that has access."
        )
    if status == 404 or isinstance(error, HFValidationError):
        return EngineFailure(
            f"{repo} is neither a folder nor a model with safetensors weights on the hub. Check "
            "its spelling and `revision`. For a GGUF, use `engine: llamacpp`."
        )
    return EngineFailure(
        f"Cannot download {repo}: {str(cause).rstrip('.') or type(cause).__name__}. Check the "
        "network and the disk, set HF_ENDPOINT to a mirror, or give a folder."
    )
