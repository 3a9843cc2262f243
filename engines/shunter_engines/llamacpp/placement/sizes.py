"""Lists the sizes that a model's KV cache and batches may have, from the best to the smallest."""

from typing import NamedTuple

from shunter import EngineFailure
from shunter_engines.llamacpp.options import DEFAULT_SLOTS, UBATCH, Options
from shunter_engines.llamacpp.placement.shape import Shape
from shunter_engines.llamacpp.scheduling.scheduler import MAX_EXTRA_OUTPUTS

_MAX_DEFAULT_CONTEXT = 65536
_MIN_FITTED_CONTEXT = 2048
_CONTEXT_STEP = 1024
_SHARED_KV_TOKENS = 8192  # so that a small context still leaves room for every slot
_CACHED_SLOTS = 32  # idle slots keep conversations cached, if a slot needs no state of its own
# A CPU is at full speed with few tokens, and a longer step would only delay streams.
_CPU_BATCH, _GPU_BATCH = 256, 2048


class Sizes(NamedTuple):
    """The sizes that a llama.cpp context is created with."""

    context: int
    cells: int
    """The tokens in the KV cache."""
    slots: int | None
    """`None` for a model that embeds."""
    sequences: int
    batch: int
    ubatch: int
    logits: int
    """The most rows of logits that a step gives."""


def batch_size(options: Options, slots: int, *, on_gpu: bool) -> int:
    # llama.cpp wants room in a batch for each sequence, and the context keeps one for itself.
    return max(options.batch or (_GPU_BATCH if on_gpu else _CPU_BATCH), slots + 1)


def cached_slots(slots: int, batch: int, *, trimmable: bool) -> int:
    return max(slots, min(_CACHED_SLOTS, batch - 1)) if trimmable else slots


def generation_sizes(
    shape: Shape, options: Options, context: int | None, on_gpu: bool
) -> list[Sizes]:
    """Keep the sizes that the user gave, and shrink the others: first slots, then the KV cache.

    Two slots stay until the end, so that an agent's side request does not evict its conversation.
    """
    slots = options.slots or DEFAULT_SLOTS
    longest = context or min(_usable_context(shape, options), options.kv_tokens or 2**31)
    cells = options.kv_tokens or max(longest, min(longest * slots, _SHARED_KV_TOKENS))
    if cells < longest:
        raise EngineFailure(
            f"The KV pool (`kv_tokens`: {cells}) is smaller than the `context` of one "
            f"request ({longest}). Raise the first or lower the second."
        )
    fewest_cells = options.kv_tokens or min(cells, context or _MIN_FITTED_CONTEXT)
    slots_may_shrink = not (options.slots or shape.trimmable)
    steps = [(cells, slots)]
    if slots_may_shrink:
        steps += [(cells, fewer) for fewer in range(slots - 1, 1, -1)]
    slots = steps[-1][1]
    below = (cells - 1) // _CONTEXT_STEP * _CONTEXT_STEP
    steps += [(fewer, slots) for fewer in range(below, fewest_cells, -_CONTEXT_STEP)]
    steps += [(fewest_cells, slots), (fewest_cells, 1 if slots_may_shrink else slots)]

    def sizes(cells: int, slots: int) -> Sizes:
        batch = batch_size(options, slots, on_gpu=on_gpu)
        sequences = cached_slots(slots, batch, trimmable=shape.trimmable) + 1
        logits = sequences + MAX_EXTRA_OUTPUTS
        ubatch = min(batch, UBATCH)
        return Sizes(min(longest, cells), cells, slots, sequences, batch, ubatch, logits)

    return [sizes(*step) for step in dict.fromkeys(steps)]


def head_sizes(sizes: Sizes, *, assistant: bool) -> Sizes:
    """Return the sizes of an MTP head's context. An assistant never reads a prompt."""
    batch = sizes.sequences if assistant else sizes.ubatch
    return sizes._replace(batch=batch, ubatch=batch, logits=sizes.sequences)


def trained_context(shape: Shape, options: Options) -> int:
    """Return the tokens that the model can read, with any RoPE scaling that the user has set."""
    trained = shape.trained_context or _MIN_FITTED_CONTEXT
    if options.rope_scale:
        return int((options.yarn_orig_ctx or trained) * options.rope_scale)
    return trained


def _usable_context(shape: Shape, options: Options) -> int:
    return min(trained_context(shape, options), _MAX_DEFAULT_CONTEXT)
