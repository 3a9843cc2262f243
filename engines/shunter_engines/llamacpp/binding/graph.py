"""Runs single operations on ggml's CPU backend, without a model, so that they can be timed."""

import ctypes
import time
from contextlib import ExitStack
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Self

import numpy.typing as npt

from shunter_engines.llamacpp.binding.library import failure, ggml_function

_CPU = 0  # enum ggml_backend_dev_type
_F32 = 0  # enum ggml_type
_METADATA_BYTES = 2**20


class _InitParams(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("memory", c_void_p), ("no_alloc", c_bool))


def _backend(name: str, result: Any, *arguments: Any) -> Any:
    return ggml_function(f"ggml_backend_{name}", result, *arguments)


_init = ggml_function("ggml_init", c_void_p, _InitParams)
free_ggml_context = ggml_function("ggml_free", None, c_void_p)
_new_tensor = ggml_function("ggml_new_tensor", c_void_p, c_void_p, c_int, c_int, c_void_p)
_new_graph = ggml_function("ggml_new_graph", c_void_p, c_void_p)
_build = ggml_function("ggml_build_forward_expand", None, c_void_p, c_void_p)
_device = _backend("dev_by_type", c_void_p, c_int)
_registry = _backend("dev_backend_reg", c_void_p, c_void_p)
_address = _backend("reg_get_proc_address", c_void_p, c_void_p, c_char_p)
_start = _backend("dev_init", c_void_p, c_void_p, c_char_p)
_stop = _backend("free", None, c_void_p)
_supports = _backend("dev_supports_op", c_bool, c_void_p, c_void_p)
_plain_type = _backend("dev_buffer_type", c_void_p, c_void_p)
_allocate = _backend("alloc_ctx_tensors_from_buft", c_void_p, c_void_p, c_void_p)
_clear = _backend("buffer_clear", None, c_void_p, ctypes.c_uint8)
_release = _backend("buffer_free", None, c_void_p)
_set = _backend("tensor_set", None, c_void_p, c_void_p, c_size_t, c_size_t)
_get = _backend("tensor_get", None, c_void_p, c_void_p, c_size_t, c_size_t)
_compute = _backend("graph_compute", c_int, c_void_p, c_void_p)


def new_ggml_context(size: int) -> int:
    """Make room for the descriptions of tensors and graphs, but not for their data."""
    return int(_init(_InitParams(size, None, True)))


def _cpu_function(name: str, result: Any, *arguments: Any) -> Any:
    address = _address(_registry(_device(_CPU)), f"ggml_backend_{name}".encode())
    return CFUNCTYPE(result, *arguments)(address)


class Tensor(c_void_p):
    """Points to a `ggml_tensor`."""


class Graph(ExitStack):
    """Holds tensors and the operations on them, and frees them at the end of a `with` block."""

    def __enter__(self) -> Self:
        self._context = self._new_context()
        self._backend = _start(_device(_CPU), None)
        self.callback(_stop, self._backend)
        return self

    def tensor(self, kind: int, *shape: int) -> Tensor:
        """Add a tensor of zeros, of a `ggml_type`. Its first dimension is the contiguous one."""
        return self._tensor(self._context, kind, shape)

    def repacked(self, kind: int, columns: int, rows: int) -> Tensor | None:
        """Add a matrix in the layout that llama.cpp would repack it to, if it has one."""
        extra = _cpu_function("dev_get_extra_bufts", POINTER(c_void_p), c_void_p)(_device(_CPU))
        for buffer_type in extra:
            if not buffer_type:
                break
            context = self._new_context()
            matrix = self._tensor(context, kind, (columns, rows))
            self._allocate(context, buffer_type)
            product = self.apply("mul_mat", matrix, self.tensor(_F32, columns))
            if _supports(_device(_CPU), product):
                return matrix
        return None

    def apply(self, operation: str, *arguments: Tensor | int | float | None) -> Tensor:
        """Add an operation by its name in ggml.h, such as `mul_mat`."""
        types = [{int: c_int, float: c_float}.get(type(each), c_void_p) for each in arguments]
        function = ggml_function(f"ggml_{operation}", Tensor, c_void_p, *types)
        result: Tensor = function(self._context, *arguments)
        return result

    def allocate(self) -> None:
        """Give memory to all that was added. Call it once, before the methods below."""
        self._allocate(self._context, _plain_type(_device(_CPU)))

    def write(self, tensor: Tensor, values: npt.NDArray[Any]) -> None:
        _set(tensor, values.tobytes(), 0, values.nbytes)

    def read(self, tensor: Tensor, into: npt.NDArray[Any]) -> None:
        _get(tensor, into.ctypes.data, 0, into.nbytes)

    def compute(self, result: Tensor, threads: int = 1) -> float:
        """Returns the caller's CPU seconds. With one thread, all the work is done on that one."""
        context = new_ggml_context(_METADATA_BYTES)
        _build(graph := _new_graph(context), result)
        _cpu_function("set_n_threads", None, c_void_p, c_int)(self._backend, threads)
        began = time.thread_time()
        status = _compute(self._backend, graph)
        seconds = time.thread_time() - began
        free_ggml_context(context)
        if status:
            raise failure("compute a graph")
        return seconds

    def _new_context(self) -> int:
        context = new_ggml_context(_METADATA_BYTES)
        self.callback(free_ggml_context, context)
        return context

    def _tensor(self, context: int, kind: int, shape: tuple[int, ...]) -> Tensor:
        sizes = (c_int64 * len(shape))(*shape)
        return Tensor(_new_tensor(context, kind, len(shape), sizes))

    def _allocate(self, context: int, buffer_type: int) -> None:
        if not (buffer := _allocate(context, buffer_type)):
            raise failure("allocate a graph")
        self.callback(_release, buffer)
        _clear(buffer, 0)
