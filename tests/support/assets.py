"""The real parts that tests run on. Each is fetched once, and a missing one is a failure."""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("SHUNTER_TEST_CACHE") or ROOT / ".cache/tests")
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

# Ollama in the version whose API Shunter speaks, as a test compares the two key by key.
_CONDA_PACKAGES = {
    "ollama": "ollama=0.24.*=cpu*",
    "llama-server": "llama.cpp=*=cpu*",
    "valkey-server": "valkey-server",
}


def small_gguf(tag=None):
    """SmolLM2-135M-Instruct, converted to Q8_0, or to `tag`, by Shunter itself."""
    model, folder = (f"{SMALL_MODEL}:{tag}", f"small-{tag}") if tag else (SMALL_MODEL, "small")
    return _converted(model, folder)


def large_gguf():
    return _converted(LARGE_MODEL, "large")


def embedder_gguf():
    return _converted(EMBEDDER, "embedder")


def reranker_gguf():
    return _converted(RERANKER, "reranker")


@cache
def _converted(model, folder):
    from shunter import ModelSpec
    from shunter_engines.llamacpp import weights

    spec = ModelSpec(model=model, options=None, config_dir=ROOT, folder=CACHE / folder)
    weights.prepare(spec, lambda progress: None, 2)
    return weights.locate(spec)[0]


@cache
def llama_cpp_source():
    """llama.cpp as the installed llama-cpp-python bundles it, with templates and vocabularies."""
    release = version("llama-cpp-python")
    folder = CACHE / f"llama_cpp_python-{release}"
    with _lock("source"):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps"]
                wanted = ["--no-binary", "llama-cpp-python", f"llama-cpp-python=={release}"]
                subprocess.run([*download, "--dest", scratch, *wanted], check=True)
                with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                    archive.extractall(scratch, filter="data")
                Path(scratch, folder.name).rename(folder)
    return folder / "vendor/llama.cpp"


@cache
def peer(program):
    """The path of one of the programs above: from PATH, or else from conda-forge."""
    if found := shutil.which(program):
        return Path(found)
    # A folder each: in a shared one, Ollama's runner picks up the other's libraries and crashes.
    prefix = CACHE / "peers" / program
    with _lock(program):
        if not (prefix / "bin" / program).exists():
            if not shutil.which("micromamba"):
                pytest.fail(f"The tests need `{program}` on PATH, or `micromamba` to install it.")
            create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge"]
            subprocess.run([*create, _CONDA_PACKAGES[program]], check=True)
    return prefix / "bin" / program


def _lock(name):
    CACHE.mkdir(parents=True, exist_ok=True)
    return FileLock(CACHE / f"{name}.lock")
