"""Keeps a paused request's cells in main memory, while another request has its slot."""

from typing import NamedTuple

from shunter_engines.llamacpp.kv_cache.cells import is_image
from shunter_engines.llamacpp.kv_cache.prefix_cache import PrefixCache, Slot


class Swapped(NamedTuple):
    """Holds all that one slot held."""

    tokens: list[int]
    checkpoints: dict[int, object]
    data: bytearray


def swap_out(cache: PrefixCache, slot: Slot) -> Swapped | None:
    """Copy a slot, unless it is empty or has images, whose cells are not one for each position."""
    if not slot.tokens or any(map(is_image, slot.tokens)):
        return None
    data = cache.memory.copy_out(slot.id, 0, slot.position, None)
    return Swapped(slot.tokens.copy(), slot.checkpoints.copy(), data) if data else None


def swap_in(cache: PrefixCache, slot: Slot, swapped: Swapped) -> None:
    """Fill an empty slot. If that fails, it stays empty and its request prefills again."""
    if cache.make_room_for(len(swapped.tokens)) and cache.memory.copy_in(slot.id, swapped.data):
        slot.checkpoints = swapped.checkpoints
        cache.extend(slot, swapped.tokens)
