"""A thin layer over llama.cpp's C API: the only module that touches ctypes."""

import ctypes
import logging
import math
import os
import weakref
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np
import numpy.typing as npt
from llama_cpp._ggml import libggml

from shunter import EngineFailure, InvalidRequest, Sampling

_c: Any = llama_cpp  # its annotations describe pointers too loosely to check against
_log = logging.getLogger("shunter.llamacpp")
_recent_errors: deque[str] = deque(maxlen=3)

_LOG_ERROR = 4  # enum ggml_log_level
_PARTIAL_STATE = 1  # LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY: only what cannot be trimmed
_PASS = 512  # tokens that go through the model at once
_RANDOM_SEED = 0xFFFFFFFF
_EXPERT_TENSORS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_QUANTIZE_BUFFER = 256 * 2**20


@_c.llama_log_callback  # type: ignore[untyped-decorator]
def _on_log(level: int, text: bytes, _user_data: object) -> None:
    line = text.decode(errors="replace").strip()
    if level == _LOG_ERROR:
        _recent_errors.append(line)
    if line.strip("."):
        _log.debug("%s", line)


_c.llama_log_set(_on_log, None)
_c.llama_backend_init()


def _failure(what: str) -> EngineFailure:
    """llama.cpp returns only a code or a null pointer; the cause is in its log."""
    causes = "; ".join(_recent_errors)
    _recent_errors.clear()
    return EngineFailure(f"llama.cpp could not {what}" + (f": {causes}" if causes else "."))


def has_gpu() -> bool:
    return bool(_c.llama_supports_gpu_offload())


def quantize(source: Path, target: Path, quantization: str, threads: int) -> None:
    params = _c.llama_model_quantize_default_params()
    params.ftype = getattr(_c, f"LLAMA_FTYPE_MOSTLY_{quantization}")
    params.nthread = threads
    params.max_buf_size = _QUANTIZE_BUFFER
    if _c.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(params)):
        raise _failure(f"quantize to {quantization}")


class _TensorOverride(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def _experts_on_cpu(layers: bool | int) -> "ctypes.Array[_TensorOverride]":
    """A null-terminated list that pins the experts of all, or the first, layers to the CPU."""
    blocks = r"\d+" if layers is True else "|".join(map(str, range(layers)))
    libggml.ggml_backend_cpu_buffer_type.restype = ctypes.c_void_p
    pattern = rf"blk\.({blocks}){_EXPERT_TENSORS}".encode()
    return (_TensorOverride * 2)(_TensorOverride(pattern, libggml.ggml_backend_cpu_buffer_type()))


class Model:
    """Weights and vocabulary. The vocabulary's methods are safe to call from any thread."""

    def __init__(
        self,
        path: Path,
        *,
        gpu_layers: int | None = None,
        cpu_experts: bool | int = False,
        vocab_only: bool = False,
    ) -> None:
        params = _c.llama_model_default_params()
        params.vocab_only = vocab_only
        params.n_gpu_layers = -1 if gpu_layers is None else gpu_layers
        if cpu_experts:
            self._overrides = _experts_on_cpu(cpu_experts)  # llama.cpp keeps the pointer
            params.tensor_buft_overrides = ctypes.addressof(self._overrides)
        self.pointer = _c.llama_model_load_from_file(os.fsencode(path), params)
        if not self.pointer:
            raise _failure(f"load {path.name}")
        # Freed with its last user, since a tokenizer may outlive its engine.
        self.close = weakref.finalize(self, _c.llama_model_free, self.pointer)
        self.close.atexit = False  # a thread may still be decoding
        self._vocab = _c.llama_model_get_vocab(self.pointer)
        self.vocab_size: int = _c.llama_vocab_n_tokens(self._vocab)
        self.bos: int = _c.llama_vocab_bos(self._vocab)
        self.eos: int = _c.llama_vocab_eos(self._vocab)
        self.wants_bos: bool = _c.llama_vocab_get_add_bos(self._vocab)

    @property
    def memory_can_be_trimmed(self) -> bool:
        """False for recurrent states, which sum up the past, and windows, which forget it."""
        return not (
            _c.llama_model_is_recurrent(self.pointer)
            or _c.llama_model_is_hybrid(self.pointer)
            or _c.llama_model_n_swa(self.pointer)
        )

    def suppressed_tokens(self) -> list[int]:
        count = ctypes.c_int32()
        tokens = _c.llama_vocab_get_suppress_tokens(self._vocab, ctypes.byref(count))
        return [tokens[index] for index in range(count.value)]

    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The control tokens, and the user-defined ones that are matched even in plain text."""
        kinds = [_c.llama_vocab_get_attr(self._vocab, token) for token in range(self.vocab_size)]
        control = _c.LLAMA_TOKEN_ATTR_CONTROL | _c.LLAMA_TOKEN_ATTR_UNKNOWN
        return (
            [token for token, kind in enumerate(kinds) if kind & control],
            [token for token, kind in enumerate(kinds) if kind & _c.LLAMA_TOKEN_ATTR_USER_DEFINED],
        )

    def ends_reply(self, token: int) -> bool:
        return bool(_c.llama_vocab_is_eog(self._vocab, token))

    def tokenize(self, text: str, *, parse_special: bool) -> list[int]:
        data = text.encode(errors="replace")  # JSON can hold half a surrogate pair
        room = len(data) // 2 + 8
        while True:
            tokens = (ctypes.c_int32 * room)()
            count = _c.llama_tokenize(
                self._vocab, data, len(data), tokens, room, False, parse_special
            )
            if count >= 0:
                return tokens[:count]
            room = -count

    def piece(self, token: int, *, special: bool) -> bytes:
        if not 0 <= token < self.vocab_size:  # llama.cpp would abort
            raise InvalidRequest(f"Token id {token} is outside the model's {self.vocab_size} ids.")
        room = 32
        while True:
            buffer = ctypes.create_string_buffer(room)
            length = _c.llama_token_to_piece(self._vocab, token, buffer, room, 0, special)
            if length >= 0:
                return buffer.raw[:length]
            room = -length


class Context:
    """One KV pool shared by `slots` sequences, and the batch that feeds it. For one thread."""

    def __init__(
        self,
        model: Model,
        *,
        cells: int,
        slots: int,
        batch: int,
        threads: int,
        flash_attention: bool | None = None,
        kv_type: str = "f16",
    ) -> None:
        if _c.llama_model_n_swa(model.pointer):
            # While it plans a second pass, llama.cpp can drop window cells that the first needs.
            batch = min(batch, _PASS)
        self.batch_size = batch
        params = _c.llama_context_default_params()
        params.n_ctx = max(cells, batch)  # or llama.cpp would shrink the batch
        params.n_seq_max = params.n_outputs_max = slots
        params.n_batch = batch
        params.n_ubatch = min(batch, _PASS)
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.swa_full = False
        params.flash_attn_type = -1 if flash_attention is None else int(flash_attention)
        params.type_k = params.type_v = getattr(_c, f"GGML_TYPE_{kv_type.upper()}")
        self.pointer = _c.llama_init_from_model(model.pointer, params)
        if not self.pointer:
            raise _failure(f"create a KV cache of {cells} tokens")
        self._model = model
        self._memory = _c.llama_get_memory(self.pointer)
        self._batch = _c.llama_batch_init(batch, 0, 1)

    @property
    def can_generate(self) -> bool:
        """False for embedding, encoder-decoder and diffusion models: sampling them aborts."""
        causal = self._memory and _c.llama_get_causal_attn(self.pointer)
        return bool(causal) and not _c.llama_model_has_encoder(self._model.pointer)

    def decode(self, runs: Sequence[tuple[int, int, Sequence[int], bool]]) -> bool:
        """Run `(slot, first position, tokens, wants logits for the last)` runs as one batch.

        Returns false, with nothing changed, if the pool has no room for them.
        """
        batch = self._batch
        tokens, positions, logits = batch.token, batch.pos, batch.logits
        slot_counts, slots = batch.n_seq_id, batch.seq_id
        row = 0
        for slot, start, run, wants_logits in runs:
            for position, token in enumerate(run, start):
                tokens[row], positions[row], logits[row] = token, position, False
                slot_counts[row], slots[row][0] = 1, slot
                row += 1
            logits[row - 1] = wants_logits
        batch.n_tokens = row
        status = _c.llama_decode(self.pointer, batch)
        if status not in (0, 1):
            raise _failure(f"decode (status {status})")
        return bool(status == 0)

    def logits(self, row: int) -> npt.NDArray[np.float32]:
        """A view of one batch row's logits, valid until the next decode."""
        pointer = _c.llama_get_logits_ith(self.pointer, row)
        return np.ctypeslib.as_array(pointer, shape=(self._model.vocab_size,))

    def trim(self, slot: int, length: int) -> bool:
        return bool(_c.llama_memory_seq_rm(self._memory, slot, length, -1))

    def share(self, source: int, target: int) -> None:
        _c.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def save(self, slot: int) -> object:
        size = _c.llama_state_seq_get_size_ext(self.pointer, slot, _PARTIAL_STATE)
        state = (ctypes.c_uint8 * size)()
        _c.llama_state_seq_get_data_ext(self.pointer, state, size, slot, _PARTIAL_STATE)
        return state

    def restore(self, slot: int, state: Any) -> bool:
        return bool(
            _c.llama_state_seq_set_data_ext(self.pointer, state, len(state), slot, _PARTIAL_STATE)
        )

    def close(self) -> None:
        _c.llama_batch_free(self._batch)
        _c.llama_free(self.pointer)


class Sampler:
    """One request's native sampler chain: penalties, top-k, temperature, top-p, min-p."""

    def __init__(self, model: Model, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._chain = _c.llama_sampler_chain_init(_c.llama_sampler_chain_default_params())
        for link in (*self._adjustments(model, sampling, prompt), *self._choice(sampling)):
            _c.llama_sampler_chain_add(self._chain, link)

    @staticmethod
    def _adjustments(model: Model, sampling: Sampling, prompt: Sequence[int]) -> list[Any]:
        links, size, reply = [], model.vocab_size, sampling.max_tokens or 0
        if banned := model.suppressed_tokens():
            biases = (_c.llama_logit_bias * len(banned))(*((token, -math.inf) for token in banned))
            links.append(_c.llama_sampler_init_logit_bias(size, len(banned), biases))
        if sampling.repeat_penalty not in (None, 1) and sampling.repeat_last_n:
            window = len(prompt) + reply
            if sampling.repeat_last_n > 0:
                window = min(window, sampling.repeat_last_n)
            link = _c.llama_sampler_init_penalties(size, window, sampling.repeat_penalty, 0, 0)
            for token in prompt[-window:]:
                _c.llama_sampler_accept(link, token)
            links.append(link)
        # A link of their own, because these two count the whole reply and none of the prompt.
        frequency, presence = sampling.frequency_penalty or 0, sampling.presence_penalty or 0
        if frequency or presence:
            links.append(_c.llama_sampler_init_penalties(size, reply, 1, frequency, presence))
        return links

    @staticmethod
    def _choice(sampling: Sampling) -> list[Any]:
        # Dividing logits by a smaller temperature can overflow, and it is greedy in effect.
        if (sampling.temperature or 0) < 1e-5:
            return [_c.llama_sampler_init_greedy()]
        seed = _RANDOM_SEED if sampling.seed is None else sampling.seed % _RANDOM_SEED
        return [
            _c.llama_sampler_init_top_k(sampling.top_k or 0),
            _c.llama_sampler_init_temp(sampling.temperature),
            _c.llama_sampler_init_top_p(1 if sampling.top_p is None else sampling.top_p, 1),
            _c.llama_sampler_init_min_p(sampling.min_p or 0, 1),
            _c.llama_sampler_init_dist(seed),
        ]

    def sample(self, context: Context, row: int) -> int:
        return int(_c.llama_sampler_sample(self._chain, context.pointer, row))

    def close(self) -> None:
        _c.llama_sampler_free(self._chain)
