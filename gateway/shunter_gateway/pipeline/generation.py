"""One call on its way through the gateway: prepare, describe, admit, load, generate."""

import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import aclosing

from shunter import (
    ContextOverflow,
    Event,
    InvalidRequest,
    ModelInfo,
    ShunterError,
    Start,
    Unsupported,
)
from shunter_gateway.config import ImageLinksConfig
from shunter_gateway.models.model import Model
from shunter_gateway.pipeline.admission import Admitted, admit, client_name
from shunter_gateway.pipeline.beginning import Events
from shunter_gateway.pipeline.choices import interleave
from shunter_gateway.pipeline.links import with_pictures
from shunter_gateway.pipeline.replies import replies_to
from shunter_protocols.exchange import Call


class Generation:
    """What the response's headers need is known by the time that the first event comes."""

    def __init__(
        self, call: Call, model: Model, *, strict: bool, image_links: bool | ImageLinksConfig
    ) -> None:
        self._call = call
        self._strict = strict
        self._image_links = image_links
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
        prompts = await self._admit(info)
        async with model.lease(call.keep_alive) as engine:
            self.load_seconds = time.perf_counter() - began
            if not prompts:
                return
            # Nothing goes out until every prompt is accepted, so that a refusal gets a status.
            unaccepted = set(range(len(prompts)))
            held: list[tuple[int, Event]] = []
            try:
                replies = self._shaped(await replies_to(call, prompts, engine), prompts)
                async with aclosing(interleave(replies)) as events:
                    async for index, event in events:
                        if isinstance(event, Start):
                            self._pass_over(client_name(need, call) for need in event.ignored)
                            self.dropped_turns = max(self.dropped_turns, event.dropped_turns)
                            unaccepted.discard(index // call.choices)
                        held.append((index, event))
                        if not unaccepted:
                            for item in held:
                                yield item
                            held.clear()
            except (ContextOverflow, InvalidRequest, Unsupported) as error:
                raise _in_clients_terms(error, call) from None

    async def _admit(self, info: ModelInfo) -> list[Admitted]:
        call, prompts = self._call, []
        for request in call.requests:
            admitted = admit(request, call, self.model.entry, info)
            self._pass_over(client_name(need, call) for need in admitted.ignored)
            request = await with_pictures(admitted.request, self._image_links)
            prompts.append(admitted._replace(request=request))
        return prompts

    def _shaped(self, replies: list[Events], prompts: Sequence[Admitted]) -> list[Events]:
        if prompts[0].whole.logprobs is not None:
            return replies  # they would no longer line up with the text
        shape, choices = self.model.entry.shaping.reply, self._call.choices
        return [shape(each, prompts[index // choices].whole) for index, each in enumerate(replies)]

    def _pass_over(self, fields: Iterable[str]) -> None:
        names = list(dict.fromkeys(fields))
        if self._strict:
            refuse_in_strict_mode(names)
        self.ignored.update(dict.fromkeys(names))


def _in_clients_terms(error: ShunterError, call: Call) -> ShunterError:
    """An engine names a field as the contract does."""
    if error.field in (None, "prompt") or not (field := call.field_names.get(error.field or "")):
        return error
    return type(error)(error.message.replace(f"`{error.field}`", f"`{field}`"), field=field)


def refuse_in_strict_mode(ignored: Iterable[str]) -> None:
    if names := list(ignored):
        listed = ", ".join(f"`{name[:100]}`" for name in names[:20])
        raise Unsupported(
            f"{listed} would be ignored or adjusted, which strict mode forbids.", field=names[0]
        )
