"""Makes a plan for each prompt of a request, before the request waits for an engine."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from shunter_gateway.pipeline.charges import estimate_tokens
from shunter_gateway.pipeline.images.links import resolve_image_links
from shunter_gateway.pipeline.negotiation.features import is_flex
from shunter_gateway.pipeline.negotiation.negotiate import negotiate, should_truncate
from shunter_gateway.pipeline.negotiation.plan import Plan
from shunter_gateway.pipeline.routing import ModelRoute
from shunter_gateway.prompting.cancellation import run_in_thread
from shunter_gateway.prompting.conversation import is_long
from shunter_protocols.requests import ClientRequest

T = TypeVar("T")


async def plan_prompts(request: ClientRequest, route: ModelRoute) -> list[Plan]:
    """Negotiate each prompt with the model, download its images, and add salt and priority."""
    info = await route.prepare()
    await off_loop_if_large(request, partial(route.report.before_negotiation, info))
    route.is_flex = any(is_flex(prompt, info.capabilities) for prompt in request.prompts)
    plans = []
    for original in request.prompts:
        restore = partial(route.signatures.restore, original, route.signature_scope)
        original = await off_loop_if_large(request, restore)
        if should_truncate(original.truncate, route.model.entry) and route.postpone_truncation():
            original = replace(original, truncate=False)
        work = partial(negotiate, original, request, route.model.entry, info)
        plan = await off_loop_if_large(request, work)
        route.sampling = plan.resolved.sampling
        route.report.ignore(map(request.field_name, plan.ignored))
        prompt = await resolve_image_links(plan.prompt, route.config.image_links)
        if route.config.separate_caches and "cache_salt" in info.capabilities:
            salts = ascii((route.trace.caller.name, prompt.cache_salt))
            prompt = replace(prompt, cache_salt=hashlib.sha256(salts.encode()).hexdigest())
        if "priority" in info.capabilities:
            prompt = replace(prompt, priority=route.priority)
        tokens = await off_loop_if_large(request, partial(estimate_tokens, prompt))
        plans.append(replace(plan, prompt=prompt, estimated_tokens=tokens))
    return plans


async def off_loop_if_large(request: ClientRequest, work: Callable[[], T]) -> T:
    """Do work that grows with the request. On the event loop, much of it would stall streams."""
    is_large = request.template or any(is_long(each.messages) for each in request.prompts)
    return await run_in_thread(work) if is_large else work()
