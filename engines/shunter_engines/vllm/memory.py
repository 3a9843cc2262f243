"""How much memory vLLM will take. It sizes its KV cache to fill a share of what there is."""

import math
import os

from shunter import ModelSpec
from shunter_engines.vllm.options import positive, spans_machines

_GPU_SHARE = 1.0  # 0.92 where vLLM cannot grow its cache, which leaves no room for another either
_CPU_SHARE = 0.92


def estimate(spec: ModelSpec, weights: int, *, on_gpu: bool) -> int:
    options = spec.options
    if spans_machines(options):
        return 0  # the cluster places it
    copies = positive(options.get("data_parallel_size")) or 1
    ranks = copies * math.prod(
        positive(options.get(f"{kind}_parallel_size")) or 1 for kind in ("tensor", "pipeline")
    )
    legacy = None if on_gpu else positive(os.environ.get("VLLM_CPU_KVCACHE_SPACE"))
    if cache := legacy * 2**30 if legacy else positive(options.get("kv_cache_memory_bytes")):
        return int(weights * copies + cache * ranks)
    # Every vLLM starts from the first GPU, so two fit only if their shares of each GPU do.
    share = positive(options.get("gpu_memory_utilization"))
    share = min(1, share or (_GPU_SHARE if on_gpu else _CPU_SHARE))
    budget = spec.gpu_memory if on_gpu else spec.memory
    return int(max(weights * copies, share * (budget or 0)))
