"""Capabilities that an engine may do without, but must honour if it declares them."""

import json
import math

from shunter import (
    OutputFormat,
    RawPrompt,
    TextDelta,
    Tool,
    ToolCallDelta,
    ToolCallStart,
    ToolChoice,
    Unsupported,
)
from shunter.testing._reply import Fault, require
from shunter.testing._subject import Subject

# No model says this by chance, and most need several tokens for the second character.
_FORCED = {"sign": "é🚂"}
_SCHEMA = {
    "type": "object",
    "properties": {"sign": {"type": "string", "enum": [_FORCED["sign"]]}},
    "required": ["sign"],
    "additionalProperties": False,
}


async def seed(subject: Subject) -> None:
    async def text(seed: int) -> str:
        return (await subject.ask(subject.long_question, 12, seed=seed, temperature=1.5)).text

    others = [await text(7), await text(8)]  # first, since a cold cache may round otherwise
    first, again = await text(0), await text(0)
    require(
        first == again,
        f"Seed 0 gave {first!r}, and then {again!r}. Give each request a generator of its own, "
        "and mind that 0 is a seed.",
    )
    require(
        set(others) != {first} or "temperature" not in subject.capabilities,
        "Three seeds gave one reply at temperature 1.5. Use the seed and the temperature.",
    )


async def raw_prompt(subject: Subject) -> None:
    reply = await subject.ask(None, 4, prompt=RawPrompt(content="Once upon a"))
    require(reply.text, "A raw prompt got no text. Read `request.prompt` when it is given.")


async def raw_tokens(subject: Subject) -> None:
    reply = await subject.ask(None, 2, prompt=RawPrompt(content=(100, 101, 102)))
    size = reply.finish.usage.prompt_tokens if reply.finish.usage else reply.start.prompt_tokens
    require(size in (None, 3, 4), f"A prompt of 3 token ids counted {size}. Pass them on as given.")


async def logprobs(subject: Subject) -> None:
    for wanted in (0, 2):
        reply = await subject.ask(subject.long_question, 4, logprobs=wanted)
        entries = [each for d in reply.deltas if isinstance(d, TextDelta) for each in d.logprobs]
        spelt = b"".join(entry.token for entry in entries).decode(errors="ignore")
        require(
            entries and spelt == reply.text,
            f"With logprobs={wanted} the entries spell {spelt!r}, but the text is {reply.text!r}. "
            "Give one `Logprob` for each token, and mind that 0 asks for them too.",
        )
        for entry in entries:
            values = [other.logprob for other in entry.alternatives]
            require(
                len(values) == wanted and values == sorted(values, reverse=True),
                f"{entry!r} must have {wanted} alternatives, the likeliest first.",
            )
            require(
                all(-math.inf < value <= 1e-4 for value in (entry.logprob, *values)),
                f"{entry!r} must hold logarithms of probabilities: finite, and at most 0.",
            )


async def json_schema(subject: Subject) -> None:
    schema = OutputFormat(kind="json", spec=_SCHEMA)
    reply = await subject.ask("Give the sign as JSON.", 64, output_format=schema)
    _require_forced(reply.text, "The reply")


async def forced_call(subject: Subject) -> None:
    reply = await subject.ask(
        "Show the sign.",
        256,
        tools=(Tool(name="show", description="Show a sign.", parameters=_SCHEMA),),
        tool_choice=ToolChoice(mode="required", name="show"),
        parallel_tool_calls=False if "parallel_tool_calls" in subject.capabilities else None,
    )
    calls = [event for event in reply.middle if isinstance(event, ToolCallStart)]
    require(
        [call.name for call in calls] == ["show"] and calls[0].id,
        f"`tool_choice` named `show`, but the calls were {calls}. Force that one, with an id.",
    )
    pieces = (event.arguments for event in reply.middle if isinstance(event, ToolCallDelta))
    _require_forced("".join(pieces), "The call")
    require(
        reply.finish.reason == "tool_calls",
        f"A reply with a call ended with {reply.finish.reason!r}, and not 'tool_calls'.",
    )


async def embeddings(subject: Subject) -> None:
    texts = ["The night train is late.", "Bake the bread for an hour."]
    try:
        together = (await subject.engine.embed(texts)).vectors
        alone = (await subject.engine.embed(texts[1:])).vectors
    except Unsupported:
        raise Fault("The capability `embed` needs the method `Engine.embed`.") from None
    require(
        (len(together), len(alone)) == (2, 1)
        and len({len(vector) for vector in (*together, *alone)}) == 1,
        "`embed` must give one vector for each input, all of one size.",
    )
    require(
        math.dist(alone[0], together[1]) < math.dist(alone[0], together[0]),
        "A text's vector changed with its place in the batch. Keep the order of the inputs.",
    )


def _require_forced(text: str, what: str) -> None:
    try:
        value = json.loads(text)
    except ValueError:
        value = None
    require(value == _FORCED, f"{what} holds {text!r}, but its schema allows only {_FORCED}.")
