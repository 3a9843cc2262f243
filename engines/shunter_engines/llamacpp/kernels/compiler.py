"""Compiles this folder's C files into a library, and keeps it in the user's cache."""

import hashlib
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from shunter import EngineFailure
from shunter_engines.common.pip import cache_folder
from shunter_engines.llamacpp.hardware import build, probe

FOLDER = Path(__file__).parent
# A multiplication and an addition that the compiler fused would round unlike those that it did not.
FLAGS = ("-std=gnu11", "-O2", "-ffp-contract=off")
AVX2 = ("avx2", "fma", "f16c")
_OPTIONAL = ("avx_vnni", "avx512bw", "avx512_vnni")  # as Linux names them
_TIMEOUT = 120


def compiled_library() -> Path:
    """Return the library for this CPU and this llama.cpp, or raise an `EngineFailure` with why not.

    Its name is a hash of all that it depends on, so machines can share a cache.
    """
    flags = [*FLAGS, *_instruction_flags(), "-fPIC"]
    try:
        sources = [*sorted(FOLDER.glob("*.[ch]")), *sorted(ggml_headers().glob("ggml*.h"))]
        system = (sys.platform, platform.machine(), platform.libc_ver(), flags)
        digest = hashlib.sha256(b"".join([ascii(system).encode(), *map(Path.read_bytes, sources)]))
        library = cache_folder() / "kernels" / f"{digest.hexdigest()[:16]}.so"
        if not library.exists():
            _compile(library, flags)
    except OSError as error:
        raise EngineFailure(f"{error.filename}: {error.strerror}") from None
    return library


def ggml_headers() -> Path:
    """Find the headers that llama-cpp-python's wheel installs beside its package."""
    package = build.installed_folder()
    if not (package and (package.parent / "include/ggml.h").exists()):
        raise EngineFailure("this build of llama.cpp came without its headers")
    return package.parent / "include"


def _instruction_flags() -> list[str]:
    if platform.machine() in ("arm64", "aarch64"):
        return []  # all of these have NEON
    offered = probe.cpu_flags()
    if not set(AVX2) <= set(offered):
        raise EngineFailure("they need AVX2 on Linux, or a 64-bit ARM processor")
    if "avx512_vnni" in offered:  # older compilers do not know the flag that is then of no use
        offered = [name for name in offered if name != "avx_vnni"]
    return [f"-m{name.replace('_', '')}" for name in (*AVX2, *_OPTIONAL) if name in offered]


def _compile(library: Path, flags: list[str]) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:  # so that half is never kept
        objects = {Path(folder, f"{source.stem}.o"): source for source in FOLDER.glob("*.c")}
        jobs = [[*flags, "-I", ggml_headers(), "-c", c, "-o", o] for o, c in objects.items()]
        with ThreadPoolExecutor() as pool:  # a model's first load waits for this
            list(pool.map(_run_compiler, jobs))
        _run_compiler(["-shared", *objects, "-lm", "-o", output := Path(folder, library.name)])
        output.replace(library)


def _run_compiler(arguments: Sequence[object]) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    command = [*compiler, *map(str, arguments)]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_TIMEOUT)
    except FileNotFoundError:
        raise EngineFailure(f"there is no C compiler `{compiler[0]}`") from None
    except subprocess.TimeoutExpired:
        raise EngineFailure(f"`{compiler[0]}` did not finish in {_TIMEOUT} s") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise EngineFailure(f"`{compiler[0]}` failed: {cause}")
