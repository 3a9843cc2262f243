"""`/api/embed`, and the older `/api/embeddings`."""

from typing import Annotated

from msgspec import Meta

from shunter import Embeddings, EmbedRequest
from shunter_protocols.encoding import Encoding, EncodingCall, finite, unit_vector
from shunter_protocols.exchange import Json, Stamp
from shunter_protocols.limits import MOST_INPUTS
from shunter_protocols.ollama.times import nanoseconds, read_keep_alive
from shunter_protocols.wire import Fields

_Texts = Annotated[tuple[str, ...], Meta(max_length=MOST_INPUTS)]


class Embed(Encoding[Embeddings]):
    def __init__(self, body: bytes) -> None:
        fields = Fields.parse(body)
        self._dimensions = fields.take("dimensions", Annotated[int, Meta(ge=0)]) or None
        self.call = _read_call(fields, fields.take("input", str | _Texts, ""))

    def whole(self, model: str, result: Embeddings, stamp: Stamp) -> Json:
        return {
            "model": model,
            "embeddings": [unit_vector(vector, self._dimensions) for vector in result.vectors],
            "total_duration": nanoseconds(stamp.elapsed),
            "load_duration": nanoseconds(stamp.load_seconds),
            "prompt_eval_count": result.prompt_tokens,
        }


class RawEmbed(Encoding[Embeddings]):
    def __init__(self, body: bytes) -> None:
        fields = Fields.parse(body)
        if fields.peek("input") is not None and fields.peek("prompt") is None:
            raise fields.invalid("input", "belongs to /api/embed. This route takes one `prompt`")
        self.call = _read_call(fields, fields.take("prompt", str, ""))

    def whole(self, model: str, result: Embeddings, stamp: Stamp) -> Json:
        return {"embedding": finite(result.vectors[0]) if result.vectors else []}


def _read_call(fields: Fields, texts: str | tuple[str, ...]) -> EncodingCall:
    if isinstance(texts, str):
        texts = (texts,) if texts else ()
    options = fields.child("options").take_rest()  # they tune sampling or loading
    return EncodingCall(
        model=fields.take("model", str) or None,
        request=EmbedRequest(inputs=texts),
        truncate=fields.take("truncate", bool, True),
        keep_alive=read_keep_alive(fields),
        ignored=tuple(dict.fromkeys((*fields.untaken(), *options))),
    )
