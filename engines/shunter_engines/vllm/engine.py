"""vLLM's `AsyncLLM` as a `TokenEngine`."""

import asyncio
import logging
import math
import os
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from vllm.exceptions import GracefulHTTPError, RetryableRequestError, VLLMClientError
from vllm.inputs import tokens_input
from vllm.outputs import CompletionOutput
from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams
from vllm.v1.engine.async_llm import AsyncLLM

from shunter import (
    Busy,
    EngineFailure,
    Finish,
    InvalidRequest,
    Logprob,
    ShunterError,
    Start,
    TokenEngine,
    Tokenizer,
    TokenRequest,
    Tokens,
)
from shunter_engines.vllm.grammar import as_lark
from shunter_engines.vllm.sampling import sampling_arguments

_log = logging.getLogger("shunter.vllm")

_WATCH_INTERVAL = 0.25
_TIME_TO_FAIL = 0.5  # for live requests to tell their clients why, before the worker exits
_LEAST_LOGPROB = -9999.0  # JSON has no infinity


class VllmEngine(TokenEngine):
    def __init__(self, llm: AsyncLLM, tokenizer: Tokenizer) -> None:
        self._llm = llm
        self.tokenizer = tokenizer
        self.context = llm.model_config.max_model_len
        self._watch = asyncio.create_task(self._exit_with_the_core())

    async def generate(
        self, request: TokenRequest
    ) -> AsyncGenerator[Start | Tokens | Finish, None]:
        sampling, adjusted = sampling_arguments(request.sampling)
        grammar = request.grammar and as_lark(request.grammar)
        started, reason = False, None
        try:
            settings = SamplingParams(
                **sampling,
                logprobs=request.logprobs,
                structured_outputs=StructuredOutputsParams(grammar=grammar) if grammar else None,
                output_kind=RequestOutputKind.DELTA,
                detokenize=False,
            )
            outputs = self._llm.generate(
                tokens_input(list(request.tokens)),
                settings,
                uuid.uuid4().hex,
                reasoning_ended=True,  # or vLLM's reasoning parser would hold the grammar back
            )
            async with aclosing(outputs):  # closing it aborts the request
                async for output in outputs:
                    [reply] = output.outputs
                    reason = reply.finish_reason
                    if not started and reason in (None, "stop", "length"):
                        # vLLM says nothing sooner, not even how much of the prompt was cached.
                        started = True
                        yield Start(cached_tokens=output.num_cached_tokens, ignored=adjusted)
                    if started and reply.token_ids:
                        yield self._tokens(reply, request.logprobs)
        except Exception as error:
            raise self._translate(error) from error
        if reason not in ("stop", "length"):
            raise EngineFailure(f"vLLM gave up on the request ({reason}). Its log says why.")
        yield Finish(reason="stop" if reason == "stop" else "length")

    async def close(self) -> None:
        self._watch.cancel()
        await asyncio.to_thread(self._llm.shutdown)

    def _tokens(self, reply: CompletionOutput, alternatives: int | None) -> Tokens:
        ids = tuple(reply.token_ids)
        if alternatives is None:
            return Tokens(ids=ids)
        rows = zip(ids, reply.logprobs, strict=True)
        return Tokens(ids=ids, logprobs=tuple(self._logprob(*row, alternatives) for row in rows))

    def _logprob(self, token: int, row: Mapping[int, Any], alternatives: int) -> Logprob:
        """`row` holds the likeliest tokens, and the chosen one whatever its rank."""
        likeliest = sorted(row, key=lambda other: -row[other].logprob)[:alternatives]
        return Logprob(
            token=self.tokenizer.piece(token),
            logprob=max(row[token].logprob, _LEAST_LOGPROB),
            alternatives=tuple(
                Logprob(token=self.tokenizer.piece(other), logprob=row[other].logprob)
                for other in likeliest
                if math.isfinite(row[other].logprob)  # or else a grammar rules it out
            ),
        )

    def _translate(self, error: Exception) -> ShunterError:
        if self._llm.errored:
            return EngineFailure("vLLM's engine core has stopped. Its log says why.")
        if isinstance(error, VLLMClientError):
            field = getattr(error, "parameter", None)
            return InvalidRequest(f"vLLM refused the request: {error}", field=field)
        if isinstance(error, GracefulHTTPError | RetryableRequestError):
            return Busy(f"vLLM cannot take the request now: {error}")
        return EngineFailure(f"vLLM failed: {error.__cause__ or error}")

    async def _exit_with_the_core(self) -> None:
        """A dead core never comes back, and the gateway restarts only a worker that has ended."""
        while not self._llm.errored:
            await asyncio.sleep(_WATCH_INTERVAL)
        _log.error("vLLM's engine core has stopped, so this worker exits.")
        await asyncio.sleep(_TIME_TO_FAIL)
        os._exit(1)
