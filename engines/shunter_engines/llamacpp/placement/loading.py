"""Loads a model by its plan, in the worker, and measures what that really took."""

import gc
import logging
import re
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from shunter import EngineFailure, ModelSpec, Placement
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.placement.memory import Memory, available_memory
from shunter_engines.llamacpp.placement.planner import Needs, Plan, make_plan
from shunter_engines.llamacpp.weights import companions

T = TypeVar("T")

_log = logging.getLogger("shunter.llamacpp")
_OUT_OF_MEMORY = re.compile("allocate|out of memory|bad_alloc", re.IGNORECASE)
_RETRY_SHARE = 0.75  # of the GPU memory that the failed plan asked for


def load_to_fit(spec: ModelSpec, needs: Needs, load: Callable[[Plan], T]) -> tuple[T, Placement]:
    """Plan with the memory that is free now, and call `load`, which frees all if it fails.

    If an allocation fails even so, smaller plans are tried until only the user's settings are left.
    A model's own MTP head is given up first, and after a failure of any kind.
    """
    options = needs.options
    gpus = [] if options.gpu_layers == 0 else binding.gpus(options.rpc_servers)
    memory = available_memory(spec, gpus)
    plan = make_plan(needs, memory)
    while True:
        try:
            with binding.allocations() as buffers:
                loaded = load(plan)
            projector = companions.projector_size(spec) if plan.sizes.slots else 0
            return loaded, _measured(plan, buffers, projector)
        except EngineFailure as error:
            cause = error.message.rstrip(".")
            if plan.has_head:
                _log.warning("%s. Trying without the MTP head.", cause)
                needs = needs._replace(with_head=None)
                plan = make_plan(needs, memory)
            elif _OUT_OF_MEMORY.search(cause):
                needs, memory = _with_less(needs._replace(with_head=None), memory, plan)
                failed, plan = plan, make_plan(needs, memory)
                if plan.gpu_bytes == failed.gpu_bytes and plan.sizes == failed.sizes:
                    raise
                _log.warning("%s. Trying with less memory.", cause)
            else:
                raise
        gc.collect()  # the weights of the failed attempt are freed with their last reference


def _with_less(needs: Needs, memory: Memory, failed: Plan) -> tuple[Needs, Memory]:
    if failed.gpu_bytes:
        less = {gpu: int(size * _RETRY_SHARE) for gpu, size in failed.gpu_bytes.items()}
        return needs, memory._replace(gpus=memory.gpus | less)
    sizes = needs.sizes(False)
    halved = [each for each in sizes if each.cells <= failed.sizes.cells // 2] or sizes[-1:]
    return needs._replace(sizes=lambda _: halved), memory._replace(gpus={})


def _measured(plan: Plan, buffers: Counter[str], projector: int) -> Placement:
    on_gpus = sum(
        size
        for buffer, size in buffers.items()
        if any(binding.holds_buffer(gpu, buffer) for gpu in plan.gpu_layers)
    )
    in_main_memory = buffers.total() - on_gpus
    # The projector's weights are the one buffer that the log gives no place for.
    if plan.gpu_layers:
        on_gpus += projector
    else:
        in_main_memory += projector
    return replace(plan.placement, fits=True, gpu_bytes=on_gpus, cpu_bytes=in_main_memory)
