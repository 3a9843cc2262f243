"""The bodies of the routes that write text, each API in its own terms."""

from benchmarks.fuzz.shapes import (
    ARGUMENTS,
    BORROWED_FORMATS,
    CALL,
    DATA_URL,
    FEW,
    FLAG,
    FUNCTION,
    JSON_SCHEMA,
    NAME,
    PICTURE,
    PROSE,
    RARE_SAMPLING,
    REGEX,
    SAMPLING,
    TEXT,
    THINKING,
    TOKEN,
    TOOLS,
    Schema,
    either,
    listing,
    number,
    one_of,
    record,
    tagged,
    whole,
)


def _with_one_feature(required: dict[str, Schema], *features: dict[str, Schema]) -> Schema:
    """With all fields at once, nearly every request would be refused for some pair of them."""
    return either(*(record(required, stream=FLAG, **feature) for feature in features))


def _turn(role: Schema, content: Schema, **optional: Schema) -> Schema:
    return record({"role": role, "content": content}, **optional)


_TEXT_PART = tagged("text", {"text": PROSE})
_CHOICE = one_of("auto", "none", "required", {"type": "function", "function": {"name": "f"}})
_IMAGE_PART = tagged("image_url", {"image_url": record({"url": DATA_URL}, detail=TEXT)})
MESSAGES = listing(
    either(
        _turn(one_of("user", "system", "developer"), PROSE, name=TEXT),
        _turn(one_of("user"), listing(either(_TEXT_PART, _IMAGE_PART), 0, 2)),
        _turn(one_of("assistant"), PROSE, reasoning_content=TEXT, tool_calls=listing(CALL, 0, 2)),
        _turn(one_of("tool"), PROSE, tool_call_id=TEXT),
    )
)
_RESPONSE_FORMAT = either(
    tagged("json_object"),
    tagged("json_schema", {"json_schema": record({"schema": JSON_SCHEMA}, name=TEXT, strict=FLAG)}),
)
_OPENAI_FEATURES = (
    SAMPLING | {"stream_options": record(include_usage=FLAG), "user": TEXT},
    RARE_SAMPLING,
    BORROWED_FORMATS,
    {"response_format": _RESPONSE_FORMAT, "prediction": tagged("content", {"content": TEXT})},
    {"n": whole(1, 3), "best_of": whole(0, 3), "use_beam_search": FLAG},
)


def chat(model: Schema) -> Schema:
    return _with_one_feature(
        {"model": model, "messages": MESSAGES, "max_tokens": FEW},
        {"tools": TOOLS, "tool_choice": _CHOICE, "parallel_tool_calls": FLAG},
        {"functions": listing(FUNCTION, 1, 1), "continue_final_message": FLAG},
        THINKING | {"logprobs": FLAG, "top_logprobs": whole(0, 20)},
        *_OPENAI_FEATURES,
    )


def completion(model: Schema) -> Schema:
    prompt = either(PROSE, listing(PROSE), listing(TOKEN), listing(listing(TOKEN, 0)))
    return _with_one_feature(
        {"model": model, "prompt": prompt, "max_tokens": FEW},
        {"echo": FLAG, "logprobs": whole(0, 20), "add_special_tokens": FLAG},
        {"suffix": TEXT},
        *_OPENAI_FEATURES,
    )


def response(model: Schema, response_id: Schema, item_id: Schema) -> Schema:
    part = either(
        tagged("input_text", {"text": PROSE}), tagged("input_image", {"image_url": DATA_URL})
    )
    content = either(PROSE, listing(part, 0, 2))
    item = either(
        _turn(one_of("user", "assistant", "system", "developer"), content, id=TEXT),
        tagged("reasoning", summary=listing(_TEXT_PART, 0, 1), encrypted_content=TEXT),
        tagged("function_call", {"name": NAME, "call_id": TEXT, "arguments": ARGUMENTS}),
        tagged("custom_tool_call", {"name": NAME, "call_id": TEXT, "input": TEXT}, namespace=NAME),
        tagged("function_call_output", {"call_id": TEXT, "output": content}),
        tagged("item_reference", {"id": item_id}),
    )
    grammar = tagged("grammar", {"syntax": one_of("lark", "regex"), "definition": REGEX})
    tool = either(
        tagged("function", {"name": NAME}, parameters=JSON_SCHEMA, strict=FLAG),
        tagged("custom", {"name": NAME}, format=grammar, description=TEXT),
        tagged("web_search"),
    )
    tools = listing(either(tool, tagged("namespace", {"name": NAME, "tools": listing(tool)})), 1, 2)
    named = tagged("function", {"name": NAME})
    choice = either(
        one_of("auto", "required"), named, tagged("allowed_tools", tools=listing(named))
    )
    wanted = either(
        tagged("json_object"), tagged("json_schema", {"schema": JSON_SCHEMA}, name=TEXT)
    )
    return _with_one_feature(
        {"model": model, "input": either(PROSE, listing(item)), "max_output_tokens": FEW},
        {"previous_response_id": response_id, "store": FLAG, "instructions": PROSE},
        {"tools": tools, "tool_choice": choice, "parallel_tool_calls": FLAG},
        {"text": record(format=wanted, verbosity=TEXT), "metadata": record(a=TEXT)},
        {"reasoning": record(effort=TEXT, summary=TEXT), "truncation": one_of("auto", "disabled")},
        SAMPLING | {"include": listing(TEXT, 0), "top_logprobs": whole(0, 20)},
    )


def message(model: Schema) -> Schema:
    shown = either(
        _TEXT_PART,
        tagged("image", {"source": tagged("base64", {"data": PICTURE}, media_type=TEXT)}),
        tagged("document", {"source": tagged("text", {"data": PROSE})}, title=TEXT),
    )
    result = tagged("tool_result", {"tool_use_id": TEXT}, content=listing(shown, 0), is_error=FLAG)
    said = either(
        _TEXT_PART,
        tagged("thinking", {"thinking": PROSE}, signature=TEXT),
        tagged("tool_use", {"id": TEXT, "name": NAME, "input": ARGUMENTS}),
    )
    turn = either(
        _turn(one_of("user"), either(PROSE, listing(either(shown, result), 0, 2))),
        _turn(one_of("assistant"), either(PROSE, listing(said, 0, 2))),
    )
    tool = record({"name": NAME, "input_schema": JSON_SCHEMA}, description=TEXT, strict=FLAG)
    choice = record({"type": one_of("auto", "any", "tool", "none")}, name=NAME)
    thinking = record({"type": one_of("enabled", "adaptive", "disabled")}, budget_tokens=FEW)
    wanted = tagged("json_schema", {"schema": JSON_SCHEMA})
    return _with_one_feature(
        {"model": model, "messages": listing(turn), "max_tokens": FEW},
        {"system": either(PROSE, listing(_TEXT_PART)), "stop_sequences": listing(TEXT, 0)},
        {"tools": listing(tool, 1, 2), "tool_choice": choice},
        {"thinking": thinking, "output_config": record(format=wanted, effort=TEXT)},
        SAMPLING | {"metadata": record(user_id=TEXT)},
    )


# None is short: reloading a model for each request would be all that a run does.
KEEP_ALIVE = either(number(60, 1e308), one_of("5m", "1h30m", -1, "99999999999999999999h"))
TEMPLATE = either(
    one_of("{{ .Prompt }}", "{{ if .System }}{{ .System }}{{ end }}{{ .Prompt }}"), TEXT
)
OPTIONS = record({"num_predict": FEW}, num_ctx=whole(0, 2**31 - 1), **SAMPLING)
_OLLAMA_FEATURES = (
    {"options": OPTIONS, "keep_alive": KEEP_ALIVE, "truncate": FLAG},
    {"options": record(**RARE_SAMPLING), "logprobs": FLAG, "top_logprobs": whole(0, 20)},
    {"format": either(one_of("json", ""), JSON_SCHEMA)},
    {"think": one_of(True, False, "high")},
)


def ollama_chat(model: Schema) -> Schema:
    turn = either(
        _turn(one_of("user", "system"), PROSE, images=listing(PICTURE, 0, 1)),
        _turn(one_of("assistant"), PROSE, thinking=TEXT, tool_calls=listing(CALL, 0, 2)),
        _turn(one_of("tool"), PROSE, tool_name=NAME),
    )
    required = {"model": model, "messages": listing(turn, 0)}
    return _with_one_feature(required, {"tools": TOOLS}, *_OLLAMA_FEATURES)


def ollama_generate(model: Schema) -> Schema:
    return _with_one_feature(
        {"model": model, "prompt": PROSE},
        {"system": PROSE, "template": TEMPLATE, "context": listing(TOKEN, 0)},
        {"raw": FLAG, "suffix": TEXT},
        {"images": listing(PICTURE, 0, 2)},
        *_OLLAMA_FEATURES,
    )
