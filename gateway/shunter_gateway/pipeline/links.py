"""Putting pictures where a request has links to them. Engines never see a link."""

from shunter import ChatRequest, Unsupported
from shunter_protocols.exchange import LinkedImage


def refuse_links(request: ChatRequest) -> None:
    if any(isinstance(part, LinkedImage) for turn in request.messages for part in turn.parts):
        raise Unsupported(
            "Links in `image_url` are not fetched. Send the image as a base64 data URL.",
            field="image_url",
        )
