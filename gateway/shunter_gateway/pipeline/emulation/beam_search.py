"""Emulates beam search with one-token requests, which the engine's prefix cache makes cheap."""

import codecs
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from shunter import (
    ChatRequest,
    ContextOverflow,
    Echo,
    EngineFailure,
    Event,
    Finish,
    InvalidRequest,
    Logprob,
    RawPrompt,
    Sampling,
    Start,
    TextDelta,
    Unsupported,
    Usage,
)
from shunter_gateway.pipeline.streams import Events, collect, replay
from shunter_gateway.pipeline.usage import TokenCounter
from shunter_gateway.pool.queue import Admission
from shunter_gateway.telemetry.trace import Trace
from shunter_gateway.workers.handle import EngineHandle
from shunter_protocols.readers.limits import MAX_TOP_LOGPROBS
from shunter_protocols.requests import BeamSearch
from shunter_protocols.tasks import DETOKENIZE, GENERATE, TOKENIZE, Task


@dataclass(frozen=True)
class _Beam:
    steps: tuple[Logprob, ...] = ()
    ids: tuple[int, ...] = ()
    text: bytes = b""
    logprob: float = 0
    ended: bool = False

    def score(self, length_penalty: float) -> float:
        return float(self.logprob / max(1, len(self.ids)) ** length_penalty)


class BeamSearcher:
    """Searches for the best replies to one prompt. `request` still holds its stop strings."""

    def __init__(
        self,
        engine: EngineHandle,
        request: ChatRequest,
        settings: BeamSearch,
        trace: Trace,
        admission: Admission,
    ) -> None:
        self._engine = engine
        self._trace = trace
        self._admission = admission
        self._request = request
        self._width = settings.width
        self._penalty = settings.length_penalty
        self._stops = [stop.encode() for stop in request.sampling.stop]
        self._start: Start | None = None

    async def run(self) -> list[EngineHandle]:
        """Return the best replies, best first, each as an engine that replays it."""
        request, sampling = self._request, self._request.sampling
        tokenized = await self._engine.call(TOKENIZE, request)
        self._prompt = tokenized.tokens
        self._ends = {
            *(() if sampling.ignore_eos else tokenized.end_ids),
            *(sampling.stop_token_ids or ()),
        }
        beams = await self._search(sampling.max_tokens)
        if len(beams) < self._width:
            problem = "`min_tokens` and `stop_token_ids` leave a beam search too few tokens."
            raise InvalidRequest(problem, field="min_tokens")
        opening: list[Event] = [self._start or Start()]
        if request.echo:
            opening.append(Echo(text=await self._engine.call(DETOKENIZE, list(self._prompt))))
        return [_Replay([*opening, *self._events(beam)]) for beam in beams]

    async def _search(self, limit: int | None) -> list[_Beam]:
        live: list[_Beam] = [_Beam()]
        ended: list[_Beam] = []
        while live:
            try:
                replies = await self._step_all(live)
            except ContextOverflow:
                if not self._start:
                    raise
                self._start = replace(self._start, ignored=("max_tokens",) if limit else ())
                break
            longer = [
                new for pair in zip(live, replies, strict=True) for new in self._extend(*pair)
            ]
            longer.sort(key=lambda beam: beam.logprob, reverse=True)
            ended = self._best([*ended, *(beam for beam in longer[: self._width] if beam.ended)])
            live = [beam for beam in longer if not beam.ended][: self._width]
            at_limit = limit is not None and any(len(beam.ids) >= limit for beam in live)
            # As in transformers, beams that have all fallen behind are not expected to recover.
            if at_limit or self._best(ended + live) == ended:
                break
        return self._best(ended + live)

    def _best(self, beams: Sequence[_Beam]) -> list[_Beam]:
        return sorted(beams, key=lambda beam: -beam.score(self._penalty))[: self._width]

    async def _step_all(self, beams: Sequence[_Beam]) -> list[list[Event]]:
        """Step the beams on the search's own slot, and on any others that are free."""
        replies: list[list[Event]] = []
        while rest := beams[len(replies) :]:
            with self._admission.free_slots(len(rest) - 1) as free:
                replies += await collect([self._step(beam) for beam in rest[: free + 1]])
        return replies

    async def _step(self, beam: _Beam) -> Events:
        counter = TokenCounter(self._trace, is_repeat=bool(beam.ids))
        events = self._engine.stream(GENERATE, self._next_token_request(beam))
        async with aclosing(events):
            with counter.sending(len(self._prompt) + len(beam.ids)):
                event = await anext(events, None)
            while event:
                counter.count(event)
                yield event
                event = await anext(events, None)

    def _next_token_request(self, beam: _Beam) -> ChatRequest:
        # Enough alternatives that `width` of them go on, whichever end the reply.
        wanted = max(self._width + len(self._ends), 2 * self._width, self._request.logprobs or 0)
        return ChatRequest(
            prompt=RawPrompt(content=self._prompt + beam.ids),
            sampling=Sampling(max_tokens=1),
            logprobs=min(wanted, MAX_TOP_LOGPROBS),
            adapter=self._request.adapter,
            cache_salt=self._request.cache_salt,
            priority=self._request.priority,
        )

    def _extend(self, beam: _Beam, events: Sequence[Event]) -> Iterator[_Beam]:
        self._start = self._start or next(e for e in events if isinstance(e, Start))
        chosen = [each for e in events if isinstance(e, TextDelta) for each in e.logprobs]
        options = chosen[0].alternatives if chosen else ()
        may_end = len(beam.ids) >= (self._request.sampling.min_tokens or 0)
        if not options:
            raise EngineFailure("The engine gave no alternative tokens for the beam search.")
        for option in options:
            if option.id is None:
                raise EngineFailure("The engine gave logprobs without token ids.")
            if (is_end := option.id in self._ends) and not may_end:
                continue
            token = b"" if is_end else option.token
            text = beam.text + token
            stopped = may_end and any(s in text[-len(s) - len(token) + 1 :] for s in self._stops)
            step = replace(option, token=token, alternatives=options[: self._request.logprobs or 0])
            logprob = beam.logprob + (option.logprob or 0)
            yield _Beam(
                (*beam.steps, step), (*beam.ids, option.id), text, logprob, is_end or stopped
            )

    def _events(self, beam: _Beam) -> Iterator[Event]:
        decode = codecs.getincrementaldecoder("utf-8")(errors="replace").decode
        for step, token in zip(beam.steps, beam.ids, strict=True):
            logprobs = () if self._request.logprobs is None else (step,)
            yield TextDelta(text=decode(step.token), token_ids=(token,), logprobs=logprobs)
        cached = self._start.cached_tokens if self._start else None
        usage = Usage(
            prompt_tokens=len(self._prompt), completion_tokens=len(beam.ids), cached_tokens=cached
        )
        yield Finish(reason="stop" if beam.ended else "length", usage=usage)


class _Replay(EngineHandle):
    """Replays a finished beam, so that its stop strings are cut like those of any reply."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events

    def stream(self, task: Task[Any, Any], request: Any) -> AsyncGenerator[Any, None]:
        if task is not GENERATE:
            raise Unsupported("This model does not tokenize.")
        return replay(self._events)
