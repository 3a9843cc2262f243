"""The `template` field of Ollama's /api/generate."""

from collections.abc import Iterator

from msgspec.structs import replace

from shunter import ChatRequest, InvalidRequest, Unsupported
from shunter_gateway.shaping.go_template import GoTemplate, Passage, TemplateError, Value, as_prompt
from shunter_gateway.shaping.shaping import require_text_only

_FIELDS = ("System", "Prompt", "Response", "Suffix", "Think", "ThinkLevel", "IsThinkSet")
_LONGEST_TEMPLATE = 2**16  # characters
_LONGEST_PROMPT = 2**25  # a template can repeat a long text thousands of times


def with_ollama_template(request: ChatRequest, source: str) -> ChatRequest:
    """`request` holds a user's message and maybe a system's, or else a prompt and its suffix."""
    require_text_only(request)
    template = _parse(source)
    values: dict[str, Value] = {
        "Think": bool(request.thinking and request.thinking.enabled),
        "IsThinkSet": request.thinking is not None,
        "ThinkLevel": [Passage((request.thinking and request.thinking.effort) or "")],
    }
    texts = _texts(request, template)
    values |= {field: [Passage(text)] for field, text in texts.items()}
    prompt = as_prompt(_bounded(template.render(values, until="Response")))
    return replace(request, messages=(), prompt=prompt)


def _parse(source: str) -> GoTemplate:
    if len(source) > _LONGEST_TEMPLATE:
        raise InvalidRequest(
            f"`template` is longer than {_LONGEST_TEMPLATE} characters.", field="template"
        )
    try:
        return GoTemplate.parse(source, _FIELDS)
    except TemplateError as error:
        raise InvalidRequest(f"`template`, {error}", field="template") from None


def _texts(request: ChatRequest, template: GoTemplate) -> dict[str, str]:
    if prompt := request.prompt:
        if not isinstance(prompt.content, str):
            raise Unsupported("`template` takes text, and not token ids.", field="template")
        if prompt.suffix and not template.prints("Suffix"):
            raise Unsupported("`suffix` needs a {{ .Suffix }} in `template`.", field="suffix")
        return {"Prompt": prompt.content, "Suffix": prompt.suffix or ""}
    system = [message.text for message in request.messages if message.role == "system"]
    spoken = [message.text for message in request.messages if message.role != "system"]
    if not template.prints("System"):  # Ollama would lose that text
        system, spoken = [], system + spoken
    return {"System": "\n\n".join(system), "Prompt": "\n\n".join(spoken)}


def _bounded(passages: Iterator[Passage]) -> Iterator[Passage]:
    length = 0
    for passage in passages:
        if (length := length + len(passage.text)) > _LONGEST_PROMPT:
            raise InvalidRequest(
                f"`template` makes a prompt of over {_LONGEST_PROMPT} characters.", field="template"
            )
        yield passage
