"""llama.cpp's sampler chain."""

import math
from collections.abc import Sequence
from typing import Any

from shunter import Sampling
from shunter_engines.llamacpp.binding.context import Context
from shunter_engines.llamacpp.binding.library import api
from shunter_engines.llamacpp.binding.model import Model

_RANDOM_SEED = 0xFFFFFFFF


class Sampler:
    """One request's native sampler chain: penalties, top-k, temperature, top-p, min-p."""

    def __init__(self, model: Model, sampling: Sampling, prompt: Sequence[int]) -> None:
        self._chain = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        for link in (*self._adjustments(model, sampling, prompt), *self._choice(sampling)):
            api.llama_sampler_chain_add(self._chain, link)

    @staticmethod
    def _adjustments(model: Model, sampling: Sampling, prompt: Sequence[int]) -> list[Any]:
        links, size, reply = [], model.vocab_size, sampling.max_tokens or 0
        if banned := model.suppressed_tokens():
            biases = (api.llama_logit_bias * len(banned))(*((token, -math.inf) for token in banned))
            links.append(api.llama_sampler_init_logit_bias(size, len(banned), biases))
        if sampling.repeat_penalty not in (None, 1) and sampling.repeat_last_n:
            window = len(prompt) + reply
            if sampling.repeat_last_n > 0:
                window = min(window, sampling.repeat_last_n)
            link = api.llama_sampler_init_penalties(size, window, sampling.repeat_penalty, 0, 0)
            for token in prompt[-window:]:
                api.llama_sampler_accept(link, token)
            links.append(link)
        # A link of their own, because these two count the whole reply and none of the prompt.
        frequency, presence = sampling.frequency_penalty or 0, sampling.presence_penalty or 0
        if frequency or presence:
            links.append(api.llama_sampler_init_penalties(size, reply, 1, frequency, presence))
        return links

    @staticmethod
    def _choice(sampling: Sampling) -> list[Any]:
        # Dividing logits by a smaller temperature can overflow, and it is greedy in effect.
        if (sampling.temperature or 0) < 1e-5:
            return [api.llama_sampler_init_greedy()]
        seed = _RANDOM_SEED if sampling.seed is None else sampling.seed % _RANDOM_SEED
        return [
            api.llama_sampler_init_top_k(sampling.top_k or 0),
            api.llama_sampler_init_temp(sampling.temperature),
            api.llama_sampler_init_top_p(1 if sampling.top_p is None else sampling.top_p, 1),
            api.llama_sampler_init_min_p(sampling.min_p or 0, 1),
            api.llama_sampler_init_dist(seed),
        ]

    def sample(self, context: Context, row: int) -> int:
        return int(api.llama_sampler_sample(self._chain, context.pointer, row))

    def close(self) -> None:
        api.llama_sampler_free(self._chain)
