"""`/v1/rerank`, in the shape that Cohere and Jina share. Its errors are OpenAI's."""

from typing import Annotated, Any

from msgspec import Meta

from shunter import RerankRequest, Scores
from shunter_protocols.encoding import Encoding, EncodingCall, finite
from shunter_protocols.exchange import Json, Stamp
from shunter_protocols.limits import MOST_INPUTS
from shunter_protocols.openai.embeddings import encode_usage, read_truncate
from shunter_protocols.wire import Fields

_Documents = Annotated[list[str | dict[str, Any]], Meta(max_length=MOST_INPUTS)]


class Rerank(Encoding[Scores]):
    def __init__(self, body: bytes) -> None:
        fields = Fields.parse(body)
        self._top_n = fields.take("top_n", Annotated[int, Meta(ge=0)])
        self._with_documents = fields.take("return_documents", bool, True)
        self._documents: list[Json] = [
            {"text": document} if isinstance(document, str) else document
            for document in fields.require("documents", _Documents)
        ]
        for index, document in enumerate(self._documents):
            if not isinstance(document.get("text"), str):
                raise fields.invalid(f"documents[{index}]", "must be text, or have a `text`")
        self.call = EncodingCall(
            model=fields.take("model", str) or None,
            request=RerankRequest(
                query=fields.require("query", str),
                documents=tuple(document["text"] for document in self._documents),
            ),
            truncate=read_truncate(fields),
            ignored=fields.untaken(),
        )

    def whole(self, model: str, result: Scores, stamp: Stamp) -> Json:
        ranking = sorted(enumerate(finite(result.scores)), key=lambda pair: -pair[1])
        return {
            "id": f"rerank-{stamp.reply_id}",
            "object": "list",
            "model": model,
            "results": [
                {"index": index, "relevance_score": score}
                | ({"document": self._documents[index]} if self._with_documents else {})
                for index, score in ranking[: self._top_n or None]  # 0 is all, as in vLLM
            ],
            "usage": encode_usage(result.prompt_tokens),
        }
