"""Decides which fields of a prompt a model's engine gets, by the table of features."""

from collections.abc import Set

from msgspec.structs import replace

from shunter import ChatRequest, InvalidRequest, ModelInfo, Unsupported
from shunter_gateway.models.entry import ModelEntry, merge_sampling
from shunter_gateway.models.request_defaults import with_chat_defaults
from shunter_gateway.pipeline.negotiation.conflicts import refuse_conflicts, unused_by_beam_search
from shunter_gateway.pipeline.negotiation.features import (
    FEATURES,
    Feature,
    features_used,
    strip,
    strip_neutral,
)
from shunter_gateway.pipeline.negotiation.plan import Plan, Support
from shunter_gateway.prompting.capabilities import emulated_by_dialect
from shunter_gateway.prompting.conversation import images_in, newest_input
from shunter_gateway.prompting.go_templates import with_ollama_template
from shunter_protocols.requests import ClientRequest
from shunter_protocols.tasks import purpose

MAX_EXTRA_FIELDS = 256


def negotiate(
    original: ChatRequest, request: ClientRequest, entry: ModelEntry, info: ModelInfo
) -> Plan:
    """Return the plan for one of the request's prompts, or raise for the first refused field."""
    plan = assess(original, request, entry, info)
    for name, support in plan.support.items():
        if support is Support.REFUSED:
            raise _refusal(name, request, entry)
    refuse_conflicts(plan, request)
    if request.beam_search:
        plan.support.update(dict.fromkeys(unused_by_beam_search(original), Support.IGNORED))
    by_dialect = emulated_by_dialect(plan.capabilities, plan.style)  # these stay in the prompt
    prompt = replace(plan.resolved, echo=plan.resolved.echo or None)
    for name, support in plan.support.items():
        if support is not Support.NATIVE and name not in by_dialect:
            prompt = strip(prompt, name)
    if "return_progress" in plan.capabilities:  # the console shows it for every request
        prompt = replace(prompt, return_progress=True)
    return plan.with_prompt(prompt)


def assess(
    original: ChatRequest, request: ClientRequest, entry: ModelEntry, info: ModelInfo
) -> Plan:
    """Find each feature's support, without yet refusing or stripping any."""
    if len(original.extra) > MAX_EXTRA_FIELDS:
        raise InvalidRequest(f"The request has more than {MAX_EXTRA_FIELDS} unknown fields.")
    if not info.generates:
        raise Unsupported(
            f"The model {entry.name!r} only {purpose(info.capabilities)}. "
            "Use a model that writes text.",
            field="model",
        )
    capabilities, style = info.capabilities, entry.launcher.style
    by_dialect = emulated_by_dialect(capabilities, style)
    prompt = _with_defaults(_with_templates(original, request, entry), entry, info)
    prompt = with_chat_defaults(prompt, entry.config.defaults, capabilities | by_dialect)
    prompt = strip_neutral(prompt, capabilities | by_dialect)
    support = {
        feature.name: _support(feature, capabilities, by_dialect, request)
        for feature in features_used(prompt, request, capabilities)
    }
    # The rest depends on a field's value, or on the fields beside it.
    if info.context and (prompt.context or 0) > info.context:
        support["context"] = Support.IGNORED
    if support.get("images") is Support.REFUSED and not images_in(newest_input(prompt.messages)):
        support["images"] = Support.IGNORED  # or one screenshot would end the conversation
    if prompt.prompt and "tokens" in capabilities and prompt.thinking and prompt.thinking.enabled:
        # The reply to a raw prompt is not split into reasoning and answer.
        support |= {name: Support.IGNORED for name in support if name.startswith("thinking")}
    # An upstream that matched the stops itself could cut a tool call or reasoning, would leave the
    # stop's tokens in the logprobs, and would not say which one matched.
    has_custom_stops = not set(prompt.sampling.stop) <= set(info.defaults.stop)
    aligns_logprobs = prompt.logprobs is not None and "tokenize" in capabilities
    if has_custom_stops and (
        prompt.tools or aligns_logprobs or "thinking" in by_dialect or request.reports_stop_string
    ):
        support["stop"] = Support.EMULATED
    if has_custom_stops and prompt.return_progress:  # or `start_reply` would wait for the output
        support["stop"] = Support.EMULATED
    if info.max_stops is not None and len(prompt.sampling.stop) > info.max_stops:
        support["stop"] = Support.EMULATED
    return Plan(
        original=original,
        resolved=prompt,
        prompt=prompt,
        support=support,
        capabilities=capabilities,
        style=style,
        has_custom_stops=has_custom_stops,
    )


def should_truncate(requested: bool | None, entry: ModelEntry) -> bool:
    return entry.config.overflow == "truncate" if requested is None else requested


def error_subject(entry: ModelEntry) -> str:
    return f"The model {entry.name!r} (engine {entry.engine})"


def _support(
    feature: Feature, capabilities: Set[str], by_dialect: Set[str], request: ClientRequest
) -> Support:
    name = feature.name
    if name in by_dialect:
        return Support.EMULATED
    if name in capabilities or feature.native_with in capabilities:
        return Support.NATIVE
    if feature.emulated_with is not None and feature.emulated_with <= capabilities:
        return Support.EMULATED
    is_hint = feature.is_hint and feature.required_with not in capabilities | by_dialect
    may_ignore = (is_hint or name in request.best_effort) and name not in request.required
    return Support.IGNORED if may_ignore else Support.REFUSED


def _refusal(name: str, request: ClientRequest, entry: ModelEntry) -> Unsupported:
    field = request.field_name(name)
    detail = FEATURES[name].refusal_detail if name in FEATURES else ""
    return Unsupported(
        f"{error_subject(entry)} does not support `{field}`{detail}. "
        "Leave it out, or use a model that does.",
        field=field,
    )


def _with_templates(prompt: ChatRequest, request: ClientRequest, entry: ModelEntry) -> ChatRequest:
    prompt = entry.transforms.prepend_messages(prompt)
    if request.template:
        return with_ollama_template(prompt, request.template)
    return prompt if request.raw else entry.transforms.apply_completion_template(prompt)


def _with_defaults(prompt: ChatRequest, entry: ModelEntry, info: ModelInfo) -> ChatRequest:
    never_reasons = "tokens" in info.capabilities and "thinking" not in info.capabilities
    thinking_is_off = prompt.thinking and not prompt.thinking.enabled
    if never_reasons and thinking_is_off and not entry.transforms.chat_template:
        prompt = strip(prompt, "thinking")
    return replace(
        prompt,
        sampling=merge_sampling(prompt.sampling, entry.config.defaults, info.defaults),
        truncate=should_truncate(prompt.truncate, entry) or None,
    )
