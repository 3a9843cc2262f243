"""Wraps a llama.cpp model: its weights, adapters and vocabulary."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shunter import EngineFailure, InvalidRequest
from shunter_engines.llamacpp.binding.library import api, failure, ggml
from shunter_engines.llamacpp.gpu import Gpu

_EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"


class _TensorOverride(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def _experts_on_cpu(layers: int) -> "ctypes.Array[_TensorOverride]":
    """A null-terminated list that pins the experts of the first layers to the CPU."""
    blocks = "|".join(map(str, range(layers)))
    ggml.ggml_backend_cpu_buffer_type.restype = ctypes.c_void_p
    pattern = rf"blk\.({blocks}){_EXPERT_TENSORS}".encode()
    return (_TensorOverride * 2)(_TensorOverride(pattern, ggml.ggml_backend_cpu_buffer_type()))


class Model:
    """Loads a GGUF. The vocabulary's methods are safe to call from any thread."""

    def __init__(
        self,
        path: Path,
        *,
        gpu_layers: Mapping[Gpu, int] | None = None,
        cpu_experts: int = 0,
        vocab_only: bool = False,
        mtp_head: bool = False,
        repack: bool = True,
    ) -> None:
        """`gpu_layers` divides the last layers, the output layer included, among GPUs in order."""
        split = gpu_layers or {}
        params = api.llama_model_default_params()
        params.vocab_only = vocab_only
        params.use_extra_bufts = repack
        params.load_mtp = mtp_head
        params.n_gpu_layers = sum(split.values())
        # llama.cpp keeps these pointers. Both arrays end in zeros.
        self._devices = (ctypes.c_void_p * (len(split) + 1))(*(gpu.pointer for gpu in split))
        self._split = (ctypes.c_float * api.llama_max_devices())(*split.values())
        params.devices, params.tensor_split = ctypes.addressof(self._devices), self._split
        if cpu_experts:
            self._overrides = _experts_on_cpu(cpu_experts)
            params.tensor_buft_overrides = ctypes.addressof(self._overrides)
        self.pointer = api.llama_model_load_from_file(os.fsencode(path), params)
        if not self.pointer:
            raise failure(f"load {path.name}")
        # Freed with its last user, since a tokenizer may outlive its engine.
        self.close = weakref.finalize(self, api.llama_model_free, self.pointer)
        self.close.atexit = False  # a thread may still be decoding
        self.vocab = api.llama_model_get_vocab(self.pointer)
        self.vocab_size: int = api.llama_vocab_n_tokens(self.vocab)
        self.bos: int = api.llama_vocab_bos(self.vocab)
        self.eos: int = api.llama_vocab_eos(self.vocab)
        self.wants_bos: bool = api.llama_vocab_get_add_bos(self.vocab)
        self.adapters: dict[str, Any] = {}

    def load_adapter(self, name: str, path: Path) -> None:
        """Call this before making a context. The adapter is freed with the model."""
        if not (adapter := api.llama_adapter_lora_init(self.pointer, os.fsencode(path))):
            raise failure(f"load the adapter {name!r}")
        if api.llama_adapter_get_alora_n_invocation_tokens(adapter):
            raise EngineFailure(f"The adapter {name!r} is an activated LoRA, which is unsupported.")
        self.adapters[name] = adapter

    @property
    def memory_can_be_trimmed(self) -> bool:
        """False for recurrent states, which sum up the past, and windows, which forget it."""
        return not (self.is_recurrent or api.llama_model_n_swa(self.pointer))

    @property
    def is_recurrent(self) -> bool:
        """Whether any of its layers is recurrent."""
        pointer = self.pointer
        return bool(api.llama_model_is_recurrent(pointer) or api.llama_model_is_hybrid(pointer))

    def suppressed_tokens(self) -> list[int]:
        count = ctypes.c_int32()
        tokens = api.llama_vocab_get_suppress_tokens(self.vocab, ctypes.byref(count))
        return [tokens[index] for index in range(count.value)]

    def special_tokens(self) -> tuple[list[int], list[int]]:
        """Return the control tokens, and the user-defined ones that match even in plain text."""
        attributes = [
            api.llama_vocab_get_attr(self.vocab, token) for token in range(self.vocab_size)
        ]
        control = api.LLAMA_TOKEN_ATTR_CONTROL | api.LLAMA_TOKEN_ATTR_UNKNOWN
        return (
            [token for token, attribute in enumerate(attributes) if attribute & control],
            [
                token
                for token, attribute in enumerate(attributes)
                if attribute & api.LLAMA_TOKEN_ATTR_USER_DEFINED
            ],
        )

    def infill_tokens(self) -> tuple[int, int, int] | None:
        tokens = (
            api.llama_vocab_fim_pre(self.vocab),
            api.llama_vocab_fim_suf(self.vocab),
            api.llama_vocab_fim_mid(self.vocab),
        )
        return tokens if min(tokens) >= 0 else None

    def ends_reply(self, token: int) -> bool:
        return bool(api.llama_vocab_is_eog(self.vocab, token))

    def tokenize(self, text: str, *, parse_special: bool) -> list[int]:
        data = text.encode(errors="replace")  # JSON can hold half a surrogate pair
        capacity = len(data) // 2 + 8
        while True:
            tokens = (ctypes.c_int32 * capacity)()
            count = api.llama_tokenize(
                self.vocab, data, len(data), tokens, capacity, False, parse_special
            )
            if count >= 0:
                return tokens[:count]
            capacity = -count

    def piece(self, token: int, *, special: bool) -> bytes:
        if not 0 <= token < self.vocab_size:  # llama.cpp would abort
            raise InvalidRequest(f"Token id {token} is outside the model's {self.vocab_size} ids.")
        capacity = 32
        while True:
            buffer = ctypes.create_string_buffer(capacity)
            length = api.llama_token_to_piece(self.vocab, token, buffer, capacity, 0, special)
            if length >= 0:
                return buffer.raw[:length]
            capacity = -length
