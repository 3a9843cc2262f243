"""One call on its way through the gateway: prepare, describe, admit, load, generate."""

import time
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing

from shunter import Event, Start, Unsupported
from shunter_gateway.models.model import Model
from shunter_gateway.pipeline.admission import admit, client_name
from shunter_gateway.pipeline.choices import interleave
from shunter_gateway.pipeline.replies import replies_to
from shunter_protocols.exchange import Call


class Generation:
    """What the response's headers need is known by the time that the first event comes."""

    def __init__(self, call: Call, model: Model, *, strict: bool) -> None:
        self._call = call
        self._strict = strict
        self.model = model
        self.ignored: dict[str, None] = {}  # an ordered set
        self.dropped_turns = 0
        self.load_seconds = 0.0

    async def events(self) -> AsyncGenerator[tuple[int, Event], None]:
        """Each event of each choice, with the choice's index."""
        call, model = self._call, self.model
        self._pass_over(call.ignored)
        if call.keep_alive is not None and model.entry.config.preload:
            self._pass_over(["keep_alive"])
        if not call.requests and call.keep_alive == 0:
            await model.expire()
            return
        began = time.perf_counter()
        info = await model.prepare()
        admitted = [admit(request, call, model.entry, info) for request in call.requests]
        for each in admitted:
            self._pass_over(each.ignored)
        async with model.lease(call.keep_alive) as engine:
            self.load_seconds = time.perf_counter() - began
            if not (replies := await replies_to(call, admitted, engine, info)):
                return
            # Nothing goes out until every prompt is accepted, so that a refusal gets a status.
            unaccepted = set(range(len(admitted)))
            held: list[tuple[int, Event]] = []
            async with aclosing(interleave(replies)) as events:
                async for index, event in events:
                    if isinstance(event, Start):
                        self._pass_over(event.ignored)
                        self.dropped_turns = max(self.dropped_turns, event.dropped_turns)
                        unaccepted.discard(index // call.choices)
                    held.append((index, event))
                    if not unaccepted:
                        for item in held:
                            yield item
                        held.clear()

    def _pass_over(self, needs: Iterable[str]) -> None:
        names = [client_name(need, self._call) for need in needs]
        if self._strict:
            refuse_in_strict_mode(names)
        self.ignored.update(dict.fromkeys(names))


def refuse_in_strict_mode(ignored: Iterable[str]) -> None:
    if names := list(ignored):
        listed = ", ".join(f"`{name[:100]}`" for name in names[:20])
        raise Unsupported(
            f"{listed} would be ignored or adjusted, which strict mode forbids.", field=names[0]
        )
