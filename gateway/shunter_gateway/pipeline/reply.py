"""One reply: the engine's events, held to their order, with what it lacks emulated."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from shunter import (
    ChatRequest,
    ContextOverflow,
    Engine,
    EngineFailure,
    Event,
    Finish,
    Start,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from shunter_gateway.conversation import drop_turns, droppable_turns
from shunter_gateway.pipeline.admission import Admitted
from shunter_gateway.pipeline.meter import Delta, Meter, tokens_in
from shunter_gateway.pipeline.stops import StopScanner

Events = AsyncGenerator[Event, None]


async def reply(engine: Engine, admitted: Admitted) -> Events:
    request, sampling = admitted.request, admitted.whole.sampling
    wants_nothing = request.sampling.max_tokens == 0
    if wants_nothing:  # engines take 0 for "no limit", but they alone can count the prompt
        request = replace(request, sampling=replace(request.sampling, max_tokens=1))
    start, events = await _begin(engine, request, truncate=admitted.emulates("truncate"))
    stops = sampling.stop if admitted.emulates("stop") else ()
    limit = sampling.max_tokens if admitted.emulates("max_tokens") else None
    source = _nothing_of(events) if wants_nothing else events
    async with aclosing(events), aclosing(source):
        yield start
        meter, scanner, finish = Meter(start), StopScanner(stops), None
        in_call = False
        async for event in source:
            in_call = _check_order(event, in_call)
            if isinstance(event, Delta):
                if limit is not None and meter.tokens + tokens_in(event) > limit:
                    event = Finish(reason="length")
                else:
                    meter.count(event)
            if isinstance(event, TextDelta):
                yield replace(event, text=scanner.feed(event.text)) if stops else event
                if scanner.matched is None:
                    continue
                event = Finish(reason="stop", stop=scanner.matched)
            if held := scanner.release():
                yield TextDelta(text=held)
            if isinstance(event, Finish):
                finish = meter.complete(event)
                break
            yield event
    if finish is None:
        raise EngineFailure("The engine ended its reply without a `Finish` event.")
    yield finish


async def _begin(engine: Engine, request: ChatRequest, *, truncate: bool) -> tuple[Start, Events]:
    """Wait for `Start`. An engine that cannot drop turns itself is asked again with fewer."""
    most = droppable_turns(request.messages) if truncate else 0
    dropped = 0
    while True:
        events = engine.generate(replace(request, messages=drop_turns(request.messages, dropped)))
        try:
            start = await anext(events, None)
        except ContextOverflow:
            if dropped == most:
                raise
            dropped += max(1, (most - dropped) // 4)  # few attempts, and little dropped in vain
            continue
        if not isinstance(start, Start):
            await events.aclose()
            raise EngineFailure("The engine began its reply without a `Start` event.")
        return replace(start, dropped_turns=start.dropped_turns + dropped), events


async def _nothing_of(events: Events) -> Events:
    async for event in events:
        if isinstance(event, Finish):
            usage = event.usage and replace(event.usage, completion_tokens=0)
            yield Finish(reason="length", usage=usage)


def _check_order(event: object, in_call: bool) -> bool:
    """Return whether a tool call has begun, which argument pieces need."""
    stray_arguments = isinstance(event, ToolCallDelta) and not in_call
    if stray_arguments or not isinstance(event, Delta | ToolCallStart | Finish):
        raise EngineFailure(f"The engine sent a `{type(event).__name__}` out of place.")
    return in_call or isinstance(event, ToolCallStart)
