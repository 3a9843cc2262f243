"""Remembers timings in the user's cache, so that each start makes the same choices."""

import contextlib
import hashlib
import platform
from collections.abc import Callable
from pathlib import Path

import msgspec

from shunter_engines.common.pip import cache_folder
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.hardware import build, probe
from shunter_engines.llamacpp.tuning.timing import Times


def remembered(name: str, kernels: binding.Kernels | None, measure: Callable[[], Times]) -> Times:
    """Return what was measured with this CPU, llama.cpp and kernels, or else measure it."""
    cpu = (platform.machine(), probe.cpu_flags())
    code = (build.pinned_version(), binding.system_info(), kernels and kernels.path.name)
    digest = hashlib.sha256(ascii((cpu, code)).encode()).hexdigest()[:16]
    file = cache_folder() / "tuning" / "v2" / digest / f"{name}.json"
    if saved := _read(file):
        return saved
    times = measure()
    if saved := _read(file):  # another worker was quicker
        return saved
    with contextlib.suppress(OSError):  # it is then measured at each start
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(msgspec.json.encode(times))
    return times


def _read(file: Path) -> Times | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Times)
    return None
