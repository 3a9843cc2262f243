"""Starts the servers under test, anew for each run, on loopback and in a folder of their own."""

import argparse
import contextlib
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import psutil

from shunter_engines.common.cpu import usable_cores

_CONTEXT = 8192
_TIMEOUT = 300  # seconds to start
_CHATML = (
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"
    "<|im_start|>assistant\n"
)


@dataclass
class Server:
    """Says how to start one server and how to tell that it is ready."""

    name: str
    command: Sequence[str]
    """`{port}` stands for its port, here and in `environment`."""
    health_path: str
    environment: dict[str, str] = field(default_factory=dict)
    config: str = ""
    has_disk_cache: bool = False
    """Whether anything of a prompt outlives its process."""

    def prepare(self, http: httpx.Client) -> None:
        """Make the model ready, if starting does not."""

    def schema_field(self, schema: Any) -> Any:
        return {"type": "json_schema", "json_schema": {"name": "order", "schema": schema}}

    @contextlib.contextmanager
    def running(self, folder: Path) -> Iterator[tuple[str, psutil.Process]]:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = str(listener.getsockname()[1])
        url, log = f"http://127.0.0.1:{port}", folder / "log"
        (folder / "shunter.yaml").write_text(self.config)
        own = {key: value.replace("{port}", port) for key, value in self.environment.items()}
        # With a new HOME, NVIDIA's driver would compile a new card's kernels again in each run.
        kernels = {"CUDA_CACHE_PATH": str(Path.home() / ".nv/ComputeCache")}
        home = {"HOME": str(folder), "SHUNTER_HOME": str(folder)}
        with log.open("wb") as output:
            process = subprocess.Popen(
                [argument.replace("{port}", port) for argument in self.command],
                cwd=folder,
                env=kernels | os.environ | home | own,
                stdout=output,
                stderr=output,
            )
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=_TIMEOUT) as http:
                deadline = time.monotonic() + _TIMEOUT
                while not _is_up(http, self.health_path):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit(f"{self.name} did not start:\n{log.read_text()[-3000:]}")
                    time.sleep(0.05)
                self.prepare(http)
            yield url, psutil.Process(process.pid)
        finally:
            process.send_signal(signal.SIGTERM)
            process.wait()


class _OnGpu(Server):
    def prepare(self, http: httpx.Client) -> None:
        [model] = http.get("/shunter/status").json()["models"]
        if not model["placement"]["gpu_layers"]:
            raise SystemExit("Shunter has put no layer on a GPU. Run `shunter doctor`.")


def shunter(
    model: Path, threads: int, options: dict[str, Any], *, on_gpu: bool, context: int = _CONTEXT
) -> Server:
    command = [sys.executable, "-m", "shunter_gateway", "serve", "--port", "{port}", "model"]
    command += ["--context", str(context)]
    if threads != usable_cores():  # a count that is given does not follow the load
        command += ["--threads", str(threads)]
    config = json.dumps({"models": {"model": {"model": str(model), "options": options}}})
    kind = _OnGpu if on_gpu else Server
    return kind("Shunter", command, "/ready", config=config, has_disk_cache=True)


def llama_server(
    name: str, program: Path, model: Path, threads: int, flags: str = "", context: int = _CONTEXT
) -> Server:
    command = [str(program), "--model", str(model), "--threads", str(threads)]
    command += ["--ctx-size", str(context), "--port", "{port}", *flags.split()]
    return Server(name, command, "/health", {"LLAMA_ARG_OFFLINE": "1"})  # forks lack the flag


class Ollama(Server):
    def __init__(
        self, program: Path, model: Path, threads: int, store: Path, context: int = _CONTEXT
    ) -> None:
        settings = {"OLLAMA_HOST": "127.0.0.1:{port}", "OLLAMA_MODELS": str(store)}
        settings |= {"OLLAMA_CONTEXT_LENGTH": str(context), "OLLAMA_NO_CLOUD": "1"}
        super().__init__("Ollama", [str(program), "serve"], "/", settings)
        self._model, self._threads = model, threads

    def prepare(self, http: httpx.Client) -> None:
        if http.post("/api/show", json={"model": "model"}).is_success:
            return
        with self._model.open("rb") as file:
            digest = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
            file.seek(0)
            http.post(f"/api/blobs/{digest}", content=file).raise_for_status()
        body = {"model": "model", "files": {"model.gguf": digest}, "stream": False}
        body["parameters"] = {"num_thread": self._threads, "repeat_penalty": 1}
        http.post("/api/create", json=body).raise_for_status()
        # For a chat template that it does not know, such as SmolLM3's, it drops the system prompt.
        if http.post("/api/show", json={"model": "model"}).json()["template"] == "{{ .Prompt }}":
            http.post("/api/create", json=body | {"template": _CHATML}).raise_for_status()


class PythonServer(Server):
    def __init__(self, model: Path, threads: int) -> None:
        command = [sys.executable, "-m", "llama_cpp.server", "--model", str(model)]
        command += ["--n_threads", str(threads), "--n_threads_batch", str(threads)]
        command += ["--n_ctx", str(_CONTEXT), "--host", "127.0.0.1", "--port", "{port}"]
        command += ["--interrupt_requests", "false"]  # or a new request would end the last
        super().__init__("llama-cpp-python", command, "/v1/models")

    def schema_field(self, schema: Any) -> Any:
        return {"type": "json_object", "schema": schema}


def peak_memory(process: psutil.Process) -> int:
    """The sum of each process's own peak of resident bytes. It needs Linux."""
    return _summed_status(process, "VmHWM")


def private_memory(process: psutil.Process) -> int:
    """The resident bytes that no file backs, which leaves out mapped weights. It needs Linux."""
    return _summed_status(process, "RssAnon")


def _summed_status(process: psutil.Process, field: str) -> int:
    total = 0
    for member in (process, *process.children(recursive=True)):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{member.pid}/status").read_text()
            total += sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))
    return total * 1024


def gpu_of(program: Path) -> str:
    """The name of the first GPU that this llama-server finds. BLAS is listed too, with 0 MiB."""
    command = [str(program), "--list-devices"]
    listing = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT).stdout
    if not (found := re.search(r"^ +\w+: (.+) \([1-9]\d* MiB, ", listing, re.M)):
        raise SystemExit("This llama-server finds no GPU, so a ratio would mean nothing.")
    return found[1]


def shared_instructions(program: Path) -> set[str]:
    """The CPU instructions that both Shunter's llama.cpp and this llama-server are built for."""
    import llama_cpp

    # It names them only in a verbose log, which would slow the run that is measured.
    command = [str(program), "--model", os.devnull, "--offline", "--port", "0", "--verbose"]
    log = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT).stderr
    ours, theirs = _features(llama_cpp.llama_print_system_info().decode()), _features(log)
    if ours != theirs:
        raise SystemExit(
            "llama-server and Shunter are built for different CPU instructions, so a ratio would "
            f"mean nothing. Only one of them has: {', '.join(sorted(ours ^ theirs))}."
        )
    return ours


def existing_file(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {text}")
    return Path(text).absolute()


def _features(text: str) -> set[str]:
    line = text.partition("CPU : ")[2].partition("\n")[0]
    return set(re.findall(r"(\w+) = 1", line))


def _is_up(http: httpx.Client, path: str) -> bool:
    try:
        return http.get(path).is_success
    except httpx.TransportError:
        return False
