"""Lets another thread abort a decode, which llama.cpp can do between two nodes on the CPU."""

import ctypes
import weakref
from ctypes import c_bool, c_size_t, c_void_p

from shunter_engines.llamacpp.binding.library import api, ggml, ggml_function


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


_init = ggml_function("ggml_init", c_void_p, _InitParams)
_free = ggml_function("ggml_free", None, c_void_p)
_set_no_alloc = ggml_function("ggml_set_no_alloc", None, c_void_p, c_bool)


class Aborted(Exception):
    """A decode was aborted, and has left the KV cache as it was."""


class AbortFlag:
    """Aborts the decodes of a context for as long as it is set. It has to outlive that context.

    llama.cpp asks a callback after every node, and one in Python would wait for the GIL each time.
    So the flag is a field of an empty ggml context, whose getter has the callback's signature.
    """

    def __init__(self) -> None:
        self._holder = _init(_InitParams())
        weakref.finalize(self, _free, self._holder).atexit = False  # a thread may still be decoding

    def install(self, params: "api.llama_context_params") -> None:
        params.abort_callback = ctypes.cast(ggml.ggml_get_no_alloc, api.ggml_abort_callback)
        params.abort_callback_data = self._holder

    def set(self, value: bool) -> None:
        _set_no_alloc(self._holder, value)
