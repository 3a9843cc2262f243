"""Prompts with pictures. vLLM's processor for the model widens each marker to the picture."""

import asyncio
from collections.abc import Sequence
from typing import Any

from vllm.multimodal.media import ImageMediaIO
from vllm.v1.engine.async_llm import AsyncLLM

from shunter import Image, InvalidRequest


async def with_images(
    llm: AsyncLLM, tokens: Sequence[int], images: Sequence[Image], *, submitted: bool = True
) -> dict[str, Any]:
    """vLLM takes a picture that it has processed for one that its core holds, if `submitted`."""
    pictures = await asyncio.to_thread(lambda: [_decode(image) for image in images])
    prompt = {"prompt_token_ids": list(tokens), "multi_modal_data": {"image": pictures}}
    renderer = llm.renderer
    [rendered] = await renderer.render_cmpl_async([prompt], skip_mm_cache=not submitted)
    return dict(rendered)


def _decode(image: Image) -> Any:
    try:
        return ImageMediaIO().load_bytes(image.data)
    except Exception as error:  # Pillow raises many kinds for a damaged file
        raise InvalidRequest(f"An image cannot be read: {error}", field="images") from None
