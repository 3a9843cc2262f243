"""Loads the compiled `kernels/`, and hooks them into the graphs of a llama.cpp context."""

import ctypes
import mmap
import os
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

from shunter import EngineFailure
from shunter_engines.llamacpp.binding.library import api, failure, ggml, ggml_function

_HOOKED_OPS = [b"MUL_MAT", b"MUL_MAT_ID", b"FLASH_ATTN_EXT", b"CUSTOM"]
_MAX_TYPES = 128
_OBJECT_SIZE = 32  # what `ggml_tensor_overhead` adds to the size of a tensor


class _FileWeight(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("size", c_size_t),
        ("tensor", c_void_p),
    )


class _Hook(ctypes.Structure):
    _fields_ = (
        ("is_host", c_void_p),
        ("attention", c_void_p),
        ("matmul", c_void_p),
        ("weights", ctypes.POINTER(_FileWeight)),
        ("weight_count", c_size_t),
        ("matmul_from", c_int64 * _MAX_TYPES),
        ("file_layout_from", c_int64 * _MAX_TYPES),
    )


class _GgufParams(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


_op_name = ggml_function("ggml_op_name", c_char_p, c_int)
_node_op = ggml_function("ggml_op_desc", c_char_p, c_void_p)
_tensor_overhead = ggml_function("ggml_tensor_overhead", c_size_t)
_open_gguf = ggml_function("gguf_init_from_file", c_void_p, c_char_p, _GgufParams)
_close_gguf = ggml_function("gguf_free", None, c_void_p)
_data_offset = ggml_function("gguf_get_data_offset", c_size_t, c_void_p)
_tensor_count = ggml_function("gguf_get_n_tensors", c_int64, c_void_p)
_tensor_name = ggml_function("gguf_get_tensor_name", c_char_p, c_void_p, c_int64)
_tensor_type = ggml_function("gguf_get_tensor_type", c_int, c_void_p, c_int64)
_tensor_offset = ggml_function("gguf_get_tensor_offset", c_size_t, c_void_p, c_int64)
_tensor_size = ggml_function("gguf_get_tensor_size", c_size_t, c_void_p, c_int64)


class Kernels:
    """Holds the compiled library. Loading raises an `EngineFailure` if it does not fit."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.library = ctypes.CDLL(str(path))
        except OSError as error:
            raise EngineFailure(str(error)) from None
        # Other packages install ggml's headers too, in the same folder.
        self.tensor_size, *ops = (c_int * 5).in_dll(self.library, "graph_hook_abi")
        same_size = self.tensor_size + _OBJECT_SIZE == _tensor_overhead()
        if not same_size or any(_op_name(n) != op for n, op in zip(ops, _HOOKED_OPS, strict=True)):
            raise EngineFailure("the installed ggml.h is not that of the installed llama.cpp")
        self.library.attention_new.restype = c_void_p
        self.library.matmul_new.restype = c_void_p
        self.library.graph_hook_visit.restype = c_bool

    def evict_matrix(self, product: c_void_p) -> None:
        """Drop the matrix of a product from the CPU's caches. This does nothing on ARM."""
        self.library.graph_hook_evict_matrix(product)


class GraphHook:
    """Rewrites the graphs of one context. It has to outlive that context."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._hook = _Hook(is_host=ctypes.cast(ggml.ggml_backend_buffer_is_host, c_void_p))
        self._mapped: list[mmap.mmap] = []
        free = weakref.finalize(self, kernels.library.graph_hook_free, ctypes.byref(self._hook))
        free.atexit = False  # a thread may still be decoding

    def use_attention_kernel(self, threads: int) -> None:
        """Compute attention with our kernel, on at most this many of ggml's threads."""
        library = self._kernels.library
        self._hook.attention = library.attention_new(ggml.ggml_get_type_traits, threads)

    def use_matmul_kernel(self, threads: int, from_tokens: Mapping[int, int]) -> None:
        """Multiply with our kernel, in steps of at least the size given for a matrix's type."""
        self._hook.matmul = self._kernels.library.matmul_new(threads) if from_tokens else None
        for kind, tokens in from_tokens.items() if self._hook.matmul else ():
            self._hook.matmul_from[kind] = tokens

    def use_file_layout(self, from_tokens: Mapping[int, int]) -> None:
        """Pass over the repacked copy, in steps of at least the size given for a matrix's type."""
        for kind, tokens in from_tokens.items():
            self._hook.file_layout_from[kind] = tokens

    def map_weights(self, files: Sequence[Path], types: Collection[int]) -> int:
        """Find the repacked weights of these types in `files`, for the two methods above.

        Returns their bytes.
        """
        found = sorted(weight for path in files for weight in self._map_weights(path, types))
        self._tensors = np.zeros((len(found), self._kernels.tensor_size), np.uint8)
        weights = [
            _FileWeight(*weight, room.ctypes.data)
            for weight, room in zip(found, self._tensors, strict=True)
        ]
        self._hook.weights = (_FileWeight * len(weights))(*weights)
        self._hook.weight_count = len(weights)
        return sum(size for _, _, size in found)

    def install(self, params: "api.llama_context_params") -> None:
        visit = self._kernels.library.graph_hook_visit
        params.cb_eval = ctypes.cast(visit, api.ggml_backend_sched_eval_callback)
        params.cb_eval_user_data = ctypes.addressof(self._hook)

    def visit(self, node: c_void_p) -> bool:
        """Treat a node as llama.cpp's are treated. Returns whether one of our kernels took it."""
        self._kernels.library.graph_hook_visit(node, True, ctypes.byref(self._hook))
        return bool(_node_op(node) == b"CUSTOM")

    def _map_weights(self, path: Path, types: Collection[int]) -> Iterator[tuple[bytes, int, int]]:
        """Yield the first fields of `_FileWeight`. llama.cpp keeps its own mapping hidden."""
        with path.open("rb") as file:
            self._mapped.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        if not (gguf := _open_gguf(os.fsencode(path), _GgufParams(no_alloc=True))):
            raise failure(f"read {path.name}")
        start = np.frombuffer(self._mapped[-1], np.uint8).ctypes.data + _data_offset(gguf)
        for n in range(_tensor_count(gguf)):
            if _tensor_type(gguf, n) in types:
                address = start + _tensor_offset(gguf, n)
                yield _tensor_name(gguf, n), address, _tensor_size(gguf, n)
        _close_gguf(gguf)
