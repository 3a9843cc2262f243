"""Lists the GPUs that llama.cpp can use, with the memory that they report."""

import ctypes
import functools
import os
import socket
import sys
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import msgspec

from shunter import EngineFailure
from shunter_engines.llamacpp.binding.library import failure, ggml_function
from shunter_engines.llamacpp.gpu import Gpu

_DISCRETE, _INTEGRATED, _ACCELERATOR = 1, 2, 3  # enum ggml_backend_dev_type
_CONNECT_TIMEOUT = 5


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ggml_function(f"ggml_backend_{name}", result, *arguments)


_load_backend = _function("load", c_void_p, c_char_p)
_backend_by_name = _function("reg_by_name", c_void_p, c_char_p)
_backend_function = _function("reg_get_proc_address", c_void_p, c_void_p, c_char_p)
_backend_device_count = _function("reg_dev_count", c_size_t, c_void_p)
_backend_device = _function("reg_dev_get", c_void_p, c_void_p, c_size_t)
_device_count = _function("dev_count", c_size_t)
_device = _function("dev_get", c_void_p, c_size_t)
_type = _function("dev_type", c_int, c_void_p)
_name = _function("dev_name", c_char_p, c_void_p)
_memory = _function("dev_memory", None, c_void_p, c_void_p, c_void_p)
_buffer_type = _function("dev_buffer_type", c_void_p, c_void_p)
_buffer_type_name = _function("buft_name", c_char_p, c_void_p)


def gpus(rpc_servers: Sequence[str] = ()) -> list[Gpu]:
    """List the GPUs in llama.cpp's order: remote ones first, integrated ones only if alone."""
    _load_extra_backend()
    remote = [device for server in rpc_servers for device in _remote_devices(server)]
    local = [_device(index) for index in range(_device_count())]
    discrete = [device for device in local if _type(device) == _DISCRETE]
    integrated = [device for device in local if _type(device) == _INTEGRATED]
    return [_describe(device) for device in (*remote, *(discrete or integrated))]


def has_accelerator() -> bool:
    """Whether a backend such as BLAS takes over some of the CPU's work."""
    return any(_type(_device(index)) == _ACCELERATOR for index in range(_device_count()))


def print_gpus() -> None:
    """Print `gpus` as JSON, for a parent process that must not load llama.cpp itself."""
    try:
        print(msgspec.json.encode(gpus(sys.argv[1:])).decode())
    except EngineFailure as error:
        sys.exit(error.message)


def holds_buffer(gpu: Gpu, buffer: str) -> bool:
    """Whether a buffer of this type lies on the GPU. Metal's mapped files have a suffix."""
    own = _buffer_type_name(_buffer_type(gpu.pointer)).decode()
    return buffer.partition("_")[0] == own.partition("_")[0] and not buffer.endswith("_Host")


def _describe(device: int) -> Gpu:
    free, total = c_size_t(), c_size_t()
    _memory(device, ctypes.byref(free), ctypes.byref(total))
    name = _name(device).decode()
    unified = _type(device) == _INTEGRATED or name.startswith("MTL")
    return Gpu(name=name, free=free.value, total=total.value, unified=unified, pointer=device)


@functools.cache
def _load_extra_backend() -> None:
    """ggml reads this variable by itself only in a build that has no backend linked in."""
    path = os.environ.get("GGML_BACKEND_PATH")
    if path and not _load_backend(os.fsencode(path)):
        raise failure(f"load the backend at GGML_BACKEND_PATH, {path}")


def _remote_devices(server: str) -> list[int]:
    if not (backend := _backend_by_name(b"RPC")):
        raise EngineFailure(
            "`rpc_servers` needs llama.cpp's RPC backend, which this build lacks. Compile one "
            'with: CMAKE_ARGS="-DGGML_RPC=on" shunter setup --compile'
        )
    host, _, port = server.rpartition(":")
    try:  # llama.cpp would abort
        socket.create_connection((host, int(port)), _CONNECT_TIMEOUT).close()
    except OSError as error:
        raise EngineFailure(f"`rpc_servers`: cannot reach {server}: {error}.") from None
    address = _backend_function(backend, b"ggml_backend_rpc_add_server")
    if not (remote := ctypes.CFUNCTYPE(c_void_p, c_char_p)(address)(server.encode())):
        raise failure(f"use the RPC server {server}")
    return [_backend_device(remote, index) for index in range(_backend_device_count(remote))]
