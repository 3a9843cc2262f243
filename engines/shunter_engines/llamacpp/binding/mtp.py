"""Runs a multi-token prediction (MTP) head beside its model, as llama.cpp's speculative.cpp does.

From a token and the model's hidden state at the token before it, a head predicts the next token,
and a hidden state with which to go on.
"""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from shunter_engines.llamacpp.binding.context import Context
from shunter_engines.llamacpp.binding.graph_hook import GraphHook
from shunter_engines.llamacpp.binding.library import api
from shunter_engines.llamacpp.binding.log import allocations
from shunter_engines.llamacpp.binding.model import Model

Vector = npt.NDArray[np.float32]

_MAX_BACKLOG = 64  # tokens, so that a head that is not drafting costs one small batch now and then


class HeadInput(NamedTuple):
    """A token, with the hidden state at the position before it."""

    slot: int
    position: int
    token: int
    hidden: Vector


class _Head(Context):
    def feed(self, inputs: Sequence[HeadInput], *, outputs: bool) -> bool:
        hidden = np.stack([each.hidden for each in inputs])
        self._batch.embd = hidden.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        try:
            return self.decode([(x.slot, x.position, [x.token], int(outputs)) for x in inputs])
        finally:
            self._batch.embd = None  # or it would be freed with the batch


class MtpContext(Context):
    """A context that keeps its model's head in step with whatever happens to its slots.

    A head inside the model (Qwen3.5) has a KV cache of its own, with the same slots. That lacks
    images and what `copy_in` adds. M-RoPE allows such gaps, which only make predictions worse.
    An assistant (Gemma 4) is a model of its own that reads this context's KV cache.
    """

    def __init__(
        self,
        model: Model,
        *,
        assistant: Model | None,
        head_batch: int,
        head_hook: GraphHook | None = None,
        extra_outputs: int = 0,
        min_ubatch: int = 0,
        hook: GraphHook | None = None,
        **shared: Any,
    ) -> None:
        """The `shared` arguments of `Context` hold for the head too, but for its `batch`."""
        super().__init__(
            model, extra_outputs=extra_outputs, min_ubatch=min_ubatch, hook=hook, **shared
        )
        shared["batch"] = head_batch
        try:
            self._head = _Head(assistant or model, head_of=self, hook=head_hook, **shared)
        except BaseException:
            super().close()
            raise
        self._head_has_cache = not assistant
        self._width: int = api.llama_model_n_embd_out(model.pointer)
        self._suppressed = model.suppressed_tokens()
        self._hidden: dict[int, dict[int, Vector]] = {}
        """By slot and position: the hidden states at which the slot's last batch may be cut."""
        self._backlog: list[HeadInput] = []
        """What the model has decoded, and the head's KV cache still lacks."""
        # An assistant needs only the hidden states of tokens with logits.
        api.llama_set_embeddings_nextn(self.pointer, True, not self._head_has_cache)
        api.llama_set_embeddings_nextn(self._head.pointer, True, True)
        try:
            self._warm_up()
        except BaseException:
            self.close()
            raise

    def head_input(self, slot: int, position: int, token: int) -> HeadInput | None:
        """Pair a slot's next token with the hidden state before it, if that is known."""
        hidden = self._hidden.get(slot, {}).get(position - 1)
        return None if hidden is None else HeadInput(slot, position, token, hidden)

    def predict(self, inputs: Sequence[HeadInput]) -> list[tuple[Vector, Vector]]:
        """Run the head on one token for each slot, and return its logits and hidden states.

        The logits are valid until the next call. The list is empty if the KV cache has no room.
        """
        self._catch_up()
        if not self._head.feed(inputs, outputs=True):
            return []
        predictions = []
        for row in range(len(inputs)):
            logits = self._head.logits(row)
            logits[self._suppressed] = -np.inf  # as in the model's sampler
            predictions.append((logits, self._hidden_at(self._head, row)))
        return predictions

    def following(self, last: HeadInput, token: int, hidden: Vector) -> HeadInput:
        """Make the input with which the head goes on from its own prediction."""
        # An assistant stores nothing, so all its tokens have the first one's position.
        return HeadInput(last.slot, last.position + int(self._head_has_cache), token, hidden)

    def discard_predictions(self, first: HeadInput) -> None:
        if self._head_has_cache:
            self._head.trim(first.slot, first.position)

    def use_threads(self, count: int) -> None:
        super().use_threads(count)
        self._head.use_threads(count)

    def decode(self, entries: Sequence[tuple[int, int, Sequence[int], int]]) -> bool:
        if not super().decode(entries):
            return False
        row = 0
        for slot, start, tokens, outputs in entries:
            self._record(slot, start, tokens, outputs, row)
            row += len(tokens)
        if len(self._backlog) >= _MAX_BACKLOG:
            self._catch_up()
        return True

    def trim(self, slot: int, position: int) -> bool:
        known = self._hidden.get(slot, {})
        self._hidden[slot] = {at: hidden for at, hidden in known.items() if at < position}
        if self._head_has_cache:
            self._backlog = [x for x in self._backlog if x.slot != slot or x.position < position]
            self._head.trim(slot, position)
        return super().trim(slot, position)

    def share(self, source: int, target: int) -> None:
        super().share(source, target)
        self._hidden[target] = self._hidden.get(source, {})
        if self._head_has_cache:
            self._catch_up()
            self._head.share(source, target)

    def save(self, slot: int) -> object:
        return super().save(slot), self._hidden.get(slot, {})

    def restore(self, slot: int, state: Any) -> bool:
        memory, self._hidden[slot] = state
        return super().restore(slot, memory)

    def close(self) -> None:
        self._head.close()
        super().close()

    def _record(self, slot: int, start: int, tokens: Sequence[int], outputs: int, row: int) -> None:
        """Keep what the head needs of one entry of the last batch, which begins at `row`."""
        count = len(tokens)
        first = 0 if self._head_has_cache else count - outputs
        hidden = {start + n: self._hidden_at(self, row + n) for n in range(first, count)}
        if self._head_has_cache:
            before = self._hidden.get(slot, {}) | hidden
            unknown = np.zeros(self._width, np.float32)  # as llama.cpp has it for the first token
            self._backlog += [
                HeadInput(slot, at, token, before.get(at - 1, unknown))
                for at, token in enumerate(tokens, start)
            ]
        self._hidden[slot] = dict(list(hidden.items())[-max(1, outputs) :])

    def _catch_up(self) -> None:
        backlog, self._backlog, size = self._backlog, [], self._head.batch_size
        for start in range(0, len(backlog), size):
            self._head.feed(backlog[start : start + size], outputs=False)

    def _hidden_at(self, context: Context, row: int) -> Vector:
        pointer = api.llama_get_embeddings_nextn_ith(context.pointer, row)
        return np.frombuffer(ctypes.string_at(pointer, 4 * self._width), np.float32)

    def _warm_up(self) -> None:
        """Make llama.cpp allocate its buffers anew now, while a failure can still drop the head."""
        with allocations():  # they replace buffers that are counted already
            self.decode([(0, 0, [0], 1)])
            self.predict([HeadInput(0, 1, 0, self._hidden[0][0])])
        self.trim(0, 0)
