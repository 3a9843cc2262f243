"""Lets another thread abort a decode, which llama.cpp can do between two nodes on the CPU."""

import ctypes
import weakref
from ctypes import c_bool, c_void_p

from shunter_engines.llamacpp.binding.graph import free_ggml_context, new_ggml_context
from shunter_engines.llamacpp.binding.library import api, ggml, ggml_function

_set_no_alloc = ggml_function("ggml_set_no_alloc", None, c_void_p, c_bool)


class Aborted(Exception):
    """A decode was aborted, and has left the KV cache as it was."""


class AbortFlag:
    """Aborts the decodes of a context for as long as it is set. It has to outlive that context.

    llama.cpp asks a callback after every node, and one in Python would wait for the GIL each time.
    So the flag is a field of an empty ggml context, whose getter has the callback's signature.
    """

    def __init__(self) -> None:
        self._holder = new_ggml_context(0)
        self.set(False)
        weakref.finalize(self, free_ggml_context, self._holder).atexit = False  # it may be in use

    def install(self, params: "api.llama_context_params") -> None:
        params.abort_callback = ctypes.cast(ggml.ggml_get_no_alloc, api.ggml_abort_callback)
        params.abort_callback_data = self._holder

    def set(self, value: bool) -> None:
        _set_no_alloc(self._holder, value)
