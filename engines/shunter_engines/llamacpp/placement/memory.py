"""Finds the memory that a plan may use: the budgets, and what each chosen GPU has free."""

import functools
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import psutil

from shunter import EngineFailure, ModelSpec
from shunter_engines.llamacpp.gpu import Gpu
from shunter_engines.llamacpp.hardware import build
from shunter_engines.llamacpp.options import Options

_MEMORY_SHARE = 0.8
_MAX_MARGIN = 2**30  # as llama-server leaves, for the driver and for a backend's scratch memory
_LIST_GPUS = "from shunter_engines.llamacpp.binding import devices; devices.print_gpus()"
_LIST_TIMEOUT = 60
_listing = threading.Lock()  # so that many models share one child process


class Memory(NamedTuple):
    """The bytes that one model may take."""

    ram: int
    gpus: dict[Gpu, int]
    unified: bool = False
    """Whether the GPUs' bytes count against `ram` too."""


def available_memory(spec: ModelSpec, gpus: Sequence[Gpu]) -> Memory:
    """Give each GPU that the options allow what it has free, within the budget of all."""
    chosen = _chosen(gpus, spec.options)
    limits = {gpu: max(0, gpu.free - min(_MAX_MARGIN, gpu.total // 10)) for gpu in chosen}
    if spec.gpu_memory and (total := sum(limits.values())) > spec.gpu_memory:
        limits = {gpu: limit * spec.gpu_memory // total for gpu, limit in limits.items()}
    unified = not spec.gpu_memory and any(gpu.unified for gpu in chosen)
    return Memory(ram_budget(spec), limits, unified)


def ram_budget(spec: ModelSpec) -> int:
    return spec.memory or int(psutil.virtual_memory().total * _MEMORY_SHARE)


def gpus_from_child(options: Options) -> list[Gpu]:
    """List the GPUs without loading llama.cpp here. Their free memory is as first found."""
    if options.gpu_layers == 0 or not (options.rpc_servers or build.has_gpu_build()):
        return []
    with _listing:
        return _ask_child(options.rpc_servers)


@functools.cache
def _ask_child(rpc_servers: tuple[str, ...]) -> list[Gpu]:
    command = [sys.executable, "-P", "-c", _LIST_GPUS, *rpc_servers]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_LIST_TIMEOUT
        )
    except subprocess.TimeoutExpired:
        raise EngineFailure(f"llama.cpp did not list its GPUs in {_LIST_TIMEOUT} s.") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise EngineFailure(f"llama.cpp could not list its GPUs: {cause}")
    return msgspec.json.decode(done.stdout.splitlines()[-1], type=list[Gpu])


def _chosen(gpus: Sequence[Gpu], options: Options) -> list[Gpu]:
    if options.gpu_layers == 0:
        return []
    by_name = {gpu.name.casefold(): gpu for gpu in gpus}
    found = ", ".join(gpu.name for gpu in gpus) or "none. `shunter doctor` says why"
    for name in options.devices:
        if name.casefold() not in by_name:
            raise EngineFailure(f"`devices`: there is no GPU {name!r}. llama.cpp finds {found}.")
    chosen = [by_name[name.casefold()] for name in options.devices] or list(gpus)
    if options.tensor_split and len(options.tensor_split) != len(chosen):
        names = ", ".join(gpu.name for gpu in chosen) or "none"
        raise EngineFailure(f"`tensor_split` needs one share for each GPU in use: {names}.")
    return chosen
