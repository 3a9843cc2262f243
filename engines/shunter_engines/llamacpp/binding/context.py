"""Wraps a llama.cpp context: the KV cache, and running batches through the model."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from shunter_engines.llamacpp.binding.abort import Aborted, AbortFlag
from shunter_engines.llamacpp.binding.graph_hook import GraphHook
from shunter_engines.llamacpp.binding.library import api, decode_failure, failure
from shunter_engines.llamacpp.binding.log import take_errors
from shunter_engines.llamacpp.binding.model import Model
from shunter_engines.llamacpp.options import UBATCH, Rope

_PARTIAL_STATE = 1  # LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY: only what cannot be trimmed
_ABORTED = 2  # a status of `llama_decode`


class Context:
    """Holds one KV cache that `slots` sequences share, and decodes batches.

    Use it on one thread.
    """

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
        extra_outputs: int = 0,
        min_ubatch: int = 0,
        rope: Rope | None = None,
        hook: GraphHook | None = None,
        head_of: "Context | None" = None,
    ) -> None:
        """A batch may want logits for a token of each slot, and for `extra_outputs` more.

        At least `min_ubatch` tokens can go through the model at once, however small the batch.
        With `head_of`, it runs the MTP head that predicts for that context.
        """
        if api.llama_model_n_swa(model.pointer):
            # Planning a second micro-batch, llama.cpp can drop window cells that the first needs.
            batch = min(batch, UBATCH)
        self.batch_size = batch
        self.ubatch_size = max(min(batch, UBATCH), min_ubatch)
        params = api.llama_context_default_params()
        params.n_batch = max(batch, min_ubatch)
        params.n_ubatch = self.ubatch_size
        params.n_ctx = max(cells, params.n_batch)  # or llama.cpp would shrink the batch
        self._scratch = slots  # one more sequence, through which cells are copied
        params.n_seq_max = slots + 1
        params.n_outputs_max = slots + 1 + extra_outputs
        params.n_threads = params.n_threads_batch = threads
        params.kv_unified = True
        params.swa_full = False
        params.flash_attn_type = -1 if flash_attention is None else int(flash_attention)
        params.type_k = params.type_v = getattr(api, f"GGML_TYPE_{kv_type.upper()}")
        if rope:
            set_rope(params, rope)
        if head_of:
            params.ctx_type, params.ctx_other = api.LLAMA_CONTEXT_TYPE_MTP, head_of.pointer
        if hook:
            hook.install(params)
        self._hook = hook
        self.abort = AbortFlag()
        """Any thread may set it, so that `decode` raises `Aborted`."""
        if not model.is_recurrent:  # states are changed in place, even those of other sequences
            self.abort.install(params)
        self.pointer: Any = api.llama_init_from_model(model.pointer, params)
        if not self.pointer:
            raise failure(f"create a KV cache of {cells} tokens")
        self._model = model
        self._adapter: str | None = None
        self._threads = threads
        self._memory = api.llama_get_memory(self.pointer)
        self._batch = api.llama_batch_init(batch, 0, 1)

    @property
    def can_generate(self) -> bool:
        """False for embedding, encoder-decoder and diffusion models: sampling them aborts."""
        causal = self._memory and api.llama_get_causal_attn(self.pointer)
        return bool(causal) and not api.llama_model_has_encoder(self._model.pointer)

    def use_adapter(self, name: str | None) -> None:
        """Apply one of the model's adapters, or none, to all that is decoded from now on."""
        if name != self._adapter:
            chosen = [] if name is None else [self._model.adapters[name]]
            adapters = (api.llama_adapter_lora_p_ctypes * 1)(*chosen)
            api.llama_set_adapters_lora(self.pointer, adapters, len(chosen), ctypes.c_float(1))
            self._adapter = name

    def use_threads(self, count: int) -> None:
        """Decode on this many threads from now on, and at most as many as it was made with."""
        if count != self._threads:  # llama.cpp logs each call
            api.llama_set_n_threads(self.pointer, count, count)
            self._threads = count

    def decode(self, entries: Sequence[tuple[int, int, Sequence[int], int]]) -> bool:
        """Decode `(slot, first position, tokens, how many of the last want logits)` as one batch.

        Returns false, with nothing changed, if the KV cache has no room for them.
        """
        batch = self._batch
        tokens, positions, logits = batch.token, batch.pos, batch.logits
        slot_counts, slots = batch.n_seq_id, batch.seq_id
        row = 0
        for slot, start, entry_tokens, outputs in entries:
            for position, token in enumerate(entry_tokens, start):
                tokens[row], positions[row], logits[row] = token, position, False
                slot_counts[row], slots[row][0] = 1, slot
                row += 1
            for output in range(row - outputs, row):
                logits[output] = True
        batch.n_tokens = row
        status = api.llama_decode(self.pointer, batch)
        if status == _ABORTED:
            api.llama_synchronize(self.pointer)
            take_errors()
            for slot, start, _, _ in entries:  # llama.cpp removes only the last micro-batch
                self.trim(slot, start)
            raise Aborted
        if status not in (0, 1):
            raise decode_failure("decode", status)
        return bool(status == 0)

    def logits(self, row: int) -> npt.NDArray[np.float32]:
        """A view of one batch row's logits, valid until the next decode."""
        pointer = api.llama_get_logits_ith(self.pointer, row)
        return np.ctypeslib.as_array(pointer, shape=(self._model.vocab_size,))

    def trim(self, slot: int, position: int) -> bool:
        return bool(api.llama_memory_seq_rm(self._memory, slot, position, -1))

    def share(self, source: int, target: int) -> None:
        api.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def save(self, slot: int) -> object:
        size = api.llama_state_seq_get_size_ext(self.pointer, slot, _PARTIAL_STATE)
        state = (ctypes.c_uint8 * size)()
        api.llama_state_seq_get_data_ext(self.pointer, state, size, slot, _PARTIAL_STATE)
        return state

    def restore(self, slot: int, state: Any) -> bool:
        return bool(
            api.llama_state_seq_set_data_ext(self.pointer, state, len(state), slot, _PARTIAL_STATE)
        )

    def copy_out(self, slot: int, start: int, end: int, state: object) -> bytearray | None:
        """Serialize a slot's cells at these positions.

        For a memory that cannot be trimmed, `end` must be the slot's end or where `state` was
        saved. Some such memories can only start at 0.
        """
        try:
            if self._model.memory_can_be_trimmed:
                api.llama_memory_seq_cp(self._memory, slot, self._scratch, start, end)
            else:
                self.share(slot, self._scratch)
                restored = state is None or self.restore(self._scratch, state)
                if not (restored and self.trim(self._scratch, end)):
                    return None
                if start and not api.llama_memory_seq_rm(self._memory, self._scratch, 0, start):
                    return None
            data = bytearray(api.llama_state_seq_get_size(self.pointer, self._scratch))
            size = api.llama_state_seq_get_data(self.pointer, _view(data), len(data), self._scratch)
            return data if size == len(data) else None
        finally:
            self.trim(self._scratch, 0)

    def copy_in(self, slot: int, data: bytearray) -> bool:
        """Add what `copy_out` gave to a slot that ends where those cells start."""
        if size := api.llama_state_seq_set_data(
            self.pointer, _view(data), len(data), self._scratch
        ):
            self.share(self._scratch, slot)
        self.trim(self._scratch, 0)
        return bool(size)

    def close(self) -> None:
        api.llama_batch_free(self._batch)
        api.llama_free(self.pointer)


def set_rope(params: Any, rope: Rope) -> None:
    """Write the user's RoPE settings into a context's parameters, where 0 means the model's own."""
    if rope.scaling:
        params.rope_scaling_type = getattr(api, f"LLAMA_ROPE_SCALING_TYPE_{rope.scaling.upper()}")
    params.rope_freq_scale = 1 / rope.scale if rope.scale else 0
    params.rope_freq_base = rope.freq_base or 0
    params.yarn_orig_ctx = rope.original_context or 0


def _view(data: bytearray) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(data)).from_buffer(data)
