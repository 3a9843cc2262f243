"""Wraps a `TokenEngine`, which knows only token ids, into an `Engine` that takes messages."""

import dataclasses
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from msgspec.structs import asdict, replace

from shunter import (
    Cached,
    ChatRequest,
    Echo,
    Engine,
    Event,
    Finish,
    Image,
    PrefillProgress,
    Sampling,
    Start,
    TokenEngine,
    Tokenized,
    TokenRequest,
    Tokens,
    Usage,
)
from shunter_gateway.prompting.cancellation import run_in_thread
from shunter_gateway.prompting.capabilities import PromptStyle
from shunter_gateway.prompting.chat_templates.template import ChatTemplate
from shunter_gateway.prompting.conversation import images_in
from shunter_gateway.prompting.detokenizer import Detokenizer, ParsingDetokenizer
from shunter_gateway.prompting.dialects.patterns import strip_optional
from shunter_gateway.prompting.dialects.reply_spec import ReplyPhase, ReplySpec, offered_tools
from shunter_gateway.prompting.grammars.reply import Grammar, build_grammar
from shunter_gateway.prompting.loops import LoopDetector
from shunter_gateway.prompting.prepared_cache import PreparedCache
from shunter_gateway.prompting.previews import Preview
from shunter_gateway.prompting.prompt_builder import Prompt, PromptBuilder
from shunter_gateway.prompting.recent_prompts import RecentPrompts, find_divergence
from shunter_gateway.prompting.reply_timer import ReplyTimer
from shunter_gateway.prompting.tokens.decoder import spell_tokens, validate_token_ids
from shunter_gateway.prompting.tokens.limits import check_length

# One set for all token engines, so that changing `engine:` does not change how a model writes.
_DEFAULT_SAMPLING = Sampling(temperature=0.8, top_k=40, top_p=0.95, min_p=0.0, repeat_last_n=64)

_Outputs = AsyncGenerator[Start | PrefillProgress | Echo | Tokens | Finish, None]


class _PreparedRequest(NamedTuple):
    spec: ReplySpec
    prompt: Prompt
    token_request: TokenRequest
    free_context: int
    """How many tokens of context the prompt leaves for the reply."""
    ignored: tuple[str, ...]


class PromptedEngine(Engine):
    """Adds a chat template, grammars, detokenizing and tool call parsing to a `TokenEngine`."""

    def __init__(
        self,
        engine: TokenEngine,
        model: str,
        style: PromptStyle,
        *,
        grammars: bool = True,
        logit_bias: bool = True,
    ) -> None:
        """`grammars` and `logit_bias` say whether the engine supports those."""
        self._engine = engine
        self._supports_grammars, self._supports_logit_bias = grammars, logit_bias
        self._tokenizer = engine.tokenizer
        self._template = ChatTemplate(engine.tokenizer, model, style)
        self._prompt_builder = PromptBuilder(engine.tokenizer, self._template)
        self._special_tokens = self._template.special_tokens
        self._end_ids = {*engine.tokenizer.end_ids, *self._special_tokens.end_ids}
        self._prepared = PreparedCache[_PreparedRequest]()
        self._grammars = {phase: PreparedCache[Grammar]() for phase in ReplyPhase}
        reports_cache = type(engine).cached is not TokenEngine.cached
        self._recent_prompts = None if reports_cache else RecentPrompts()

    async def generate(self, request: ChatRequest) -> AsyncGenerator[Event, None]:
        prepared = await self._prepare(request)  # chat template, tokens, grammar
        if self._recent_prompts:
            self._recent_prompts.add(prepared.token_request)
        detokenizer = self._detokenizer_for(prepared.spec)
        start, finish, timer = None, None, ReplyTimer()
        loops = LoopDetector.for_reply(request.sampling)
        async with aclosing(self._run_engine(prepared, detokenizer)) as outputs:
            async for output in outputs:
                if isinstance(output, Tokens):
                    timer.mark_token()
                    for event in detokenizer.feed(output):  # text, reasoning, tool calls
                        yield event
                    if detokenizer.hit_end_token:
                        finish = Finish(reason="stop")
                        break
                    if loops and self._is_looping(loops, output):
                        finish = Finish(reason="length", looped=True)
                        break
                elif isinstance(output, Finish):
                    finish = output
                elif isinstance(output, Echo):
                    yield replace(output, text=self._echo_text(prepared))
                elif isinstance(output, PrefillProgress):
                    if not detokenizer.generated_count:  # a thinking budget runs the engine twice
                        yield output
                elif start is None:
                    yield (start := _complete_start(output, prepared))
                    if request.echo and not prepared.token_request.prompt_logprobs:
                        yield Echo(text=self._echo_text(prepared))
        if finish:  # the gateway reports an engine that sends none
            finish = self._complete_finish(finish, start, prepared, detokenizer)
            for event in detokenizer.finish(timer.with_timings(finish)):
                yield event

    async def preview(self, request: ChatRequest) -> Preview:
        """Report what `generate` would send to the engine, without running the model."""
        prepared = await self._prepare(request)
        cached = await self._engine.cached(prepared.token_request)
        return await run_in_thread(self._build_preview, prepared, cached)

    async def tokenize(self, request: ChatRequest) -> Tokenized:
        prompt = await run_in_thread(
            self._prompt_builder.build_whole, request, self._engine.context
        )
        return Tokenized(tokens=tuple(prompt.tokens), end_ids=tuple(self._tokenizer.end_ids))

    async def count(self, request: ChatRequest) -> int:
        """Count the tokens of context that a prompt takes, images included."""
        build, sizes = self._prompt_builder.build_whole, await self._image_sizes(request)
        return (await run_in_thread(build, request, self._engine.context, sizes)).size

    async def detokenize(self, tokens: Sequence[int]) -> str:
        return await run_in_thread(self._spell, tokens)

    async def close(self) -> None:
        await self._engine.close()

    async def _prepare(self, request: ChatRequest) -> _PreparedRequest:
        build = partial(self._build_request, request, await self._image_sizes(request))
        prepared = await run_in_thread(self._prepared.get, request, build)
        sampling = replace(prepared.token_request.sampling, seed=request.sampling.seed)
        return prepared._replace(token_request=replace(prepared.token_request, sampling=sampling))

    async def _image_sizes(self, request: ChatRequest) -> dict[Image, int]:
        return {each: await self._engine.image_size(each) for each in images_in(request.messages)}

    def _is_looping(self, loops: LoopDetector, output: Tokens) -> bool:
        """Read the tokens and not the events, since a parser may hold text back."""
        return loops.feed(b"".join(map(self._tokenizer.spelling, output.ids)), len(output.ids))

    def _spell(self, tokens: Sequence[int]) -> str:
        valid = validate_token_ids(self._tokenizer, tokens, "tokens")
        size = sum(len(self._tokenizer.spelling(token)) for token in valid)
        check_length(size, self._engine.context, "tokens")
        return spell_tokens(self._tokenizer, valid)

    def _build_request(
        self, request: ChatRequest, image_sizes: Mapping[Image, int]
    ) -> _PreparedRequest:
        context = min(request.context or self._engine.context, self._engine.context)
        prompt = self._prompt_builder.build(request, context, image_sizes)
        dialect = self._special_tokens.dialect
        if request.prompt:
            dialect = replace(dialect, reasoning=None, answers=(), ends=(), ignored=())
        spec = ReplySpec(dialect, request, prompt.phase)
        grammar, free_context = None, context - prompt.size
        constrains_calls = self._supports_grammars and offered_tools(request)
        if request.output_format or spec.requires_call or constrains_calls:
            spec = dataclasses.replace(spec, constrained=True)
            grammar = self._build_grammar(spec)
        token_request = TokenRequest(
            tokens=tuple(prompt.tokens),
            sampling=_complete_sampling(request.sampling, free_context),
            images=prompt.images,
            grammar=grammar.source if grammar else None,
            logprobs=request.logprobs,
            prompt_logprobs=bool(request.echo) and request.logprobs is not None,
            return_progress=bool(request.return_progress),
            adapter=request.adapter,
            cache_salt=request.cache_salt,
            prediction=self._tokenize_prediction(request.prediction, free_context),
            stable_length=self._stable_length(request, prompt, context),
            priority=request.priority or 0,
            extra=request.extra,
        )
        ignored = (
            *self._ignored_fields(request, token_request),
            *(grammar.ignored if grammar else ()),
            *(["chat_template"] if prompt.fell_back else ()),
        )
        return _PreparedRequest(spec, prompt, token_request, free_context, ignored)

    def _stable_length(self, request: ChatRequest, prompt: Prompt, context: int) -> int | None:
        if not self._engine.uses_checkpoints:
            return None
        return self._prompt_builder.stable_length(request, prompt, context)

    def _build_grammar(self, spec: ReplySpec) -> Grammar:
        """Build it once for all the steps of an agent, whose messages have no part in it."""
        build = partial(build_grammar, spec, self._special_tokens, self._end_ids)
        return self._grammars[spec.phase].get(replace(spec.request, messages=()), build)

    def _tokenize_prediction(self, text: str | None, max_tokens: int) -> tuple[int, ...]:
        # Only as much as could be generated. Tokens average far fewer than 16 characters.
        return tuple(self._tokenizer.encode(text[: 16 * max_tokens], control=False)) if text else ()

    def _ignored_fields(self, request: ChatRequest, token_request: TokenRequest) -> Iterator[str]:
        if request.sampling.max_tokens not in (None, token_request.sampling.max_tokens):
            yield "max_tokens"
        if (request.context or 0) > self._engine.context:
            yield "context"
        yield from self._template.ignored_fields(request)

    def _detokenizer_for(self, spec: ReplySpec) -> Detokenizer:
        dialect = spec.dialect
        if spec.tools or dialect.reasoning or dialect.answers or dialect.ends or dialect.ignored:
            return ParsingDetokenizer(self._tokenizer, spec, self._special_tokens, self._end_ids)
        return Detokenizer(self._tokenizer, spec.request)

    def _run_engine(self, prepared: _PreparedRequest, detokenizer: Detokenizer) -> _Outputs:
        thinking = prepared.spec.request.thinking
        if thinking and thinking.budget is not None and isinstance(detokenizer, ParsingDetokenizer):
            return self._run_with_thinking_budget(prepared, detokenizer)
        return self._engine.generate(prepared.token_request)

    async def _run_with_thinking_budget(
        self, prepared: _PreparedRequest, detokenizer: ParsingDetokenizer
    ) -> _Outputs:
        """Run the engine. If reasoning exceeds its budget, close it and run again for the answer.

        The caller must feed each output to `detokenizer`, which counts the reasoning tokens.
        """
        async with aclosing(self._engine.generate(prepared.token_request)) as outputs:
            async for output in outputs:
                yield output
                if detokenizer.over_budget:
                    break
            else:
                return
        detokenizer.close_reasoning(self._template.features.reasoning_spacing)
        yield Tokens(ids=())  # flushes the reasoning that the parser held back
        answer_request = await run_in_thread(self._build_answer_request, prepared, detokenizer)
        if not answer_request.sampling.max_tokens:
            yield Finish(reason="length")
            return
        async with aclosing(self._engine.generate(answer_request)) as outputs:
            async for output in outputs:
                # The engine's usage would cover only this second run.
                yield Finish(reason=output.reason) if isinstance(output, Finish) else output

    def _build_answer_request(
        self, prepared: _PreparedRequest, detokenizer: Detokenizer
    ) -> TokenRequest:
        """Ask for the answer after reasoning was cut off. The KV cache has its prompt."""
        first, generated = prepared.token_request, detokenizer.generated_count
        spec = dataclasses.replace(prepared.spec, phase=ReplyPhase.AFTER_REASONING)
        free_context = prepared.free_context - len(detokenizer.tokens)
        max_tokens = max(0, min((first.sampling.max_tokens or 0) - generated, free_context))
        min_tokens = first.sampling.min_tokens
        min_tokens = min_tokens and min(max_tokens, max(0, min_tokens - generated))
        sampling = replace(first.sampling, max_tokens=max_tokens, min_tokens=min_tokens)
        # A model whose reasoning was cut off would often open it again.
        grammar = None
        if first.grammar or (self._supports_grammars and not sampling.ignore_eos):
            grammar = self._build_grammar(spec).source
        elif self._supports_logit_bias and (token := self._token_that_opens_reasoning()):
            sampling = replace(sampling, logit_bias=(sampling.logit_bias or {}) | {token: -100})
        tokens = (*first.tokens, *detokenizer.tokens)
        return replace(
            first, tokens=tokens, sampling=sampling, grammar=grammar, prompt_logprobs=False
        )

    def _token_that_opens_reasoning(self) -> int | None:
        """Return it only if it is a special token that an answer does not need."""
        dialect = self._special_tokens.dialect
        opening = strip_optional(dialect.reasoning[0]) if dialect.reasoning else ""
        first = next(self._special_tokens.split(opening), None)
        return first if isinstance(first, int) and not dialect.answers else None

    def _complete_finish(
        self,
        finish: Finish,
        start: Start | None,
        prepared: _PreparedRequest,
        detokenizer: Detokenizer,
    ) -> Finish:
        usage = finish.usage or Usage(
            prompt_tokens=prepared.prompt.size,
            completion_tokens=detokenizer.generated_count,
            cached_tokens=start.cached_tokens if start else None,
        )
        if prepared.spec.request.prior_tokens is None:
            return replace(finish, usage=usage)
        tokens = (*self._without_image_markers(prepared.prompt), *detokenizer.tokens)
        return replace(finish, usage=usage, tokens=tokens)

    def _echo_text(self, prepared: _PreparedRequest) -> str:
        raw = prepared.spec.request.prompt
        content = raw.content if raw else self._without_image_markers(prepared.prompt)
        return content if isinstance(content, str) else spell_tokens(self._tokenizer, content)

    def _without_image_markers(self, prompt: Prompt) -> list[int]:
        # A marker that came back in a later request would have no image.
        marker = self._tokenizer.image_marker if prompt.images else None
        ids = self._tokenizer.encode(marker, control=True) if marker else []
        return [token for token in prompt.tokens if [token] != ids]

    def _build_preview(self, prepared: _PreparedRequest, cached: Cached | None) -> Preview:
        prompt, cached_offset = prepared.prompt, None
        if self._recent_prompts:
            nearest = self._recent_prompts.nearest(prepared.token_request)
        else:
            nearest = cached.nearest if cached else ()
        if cached and not prompt.images:
            cached_offset = len(spell_tokens(self._tokenizer, prompt.tokens[: cached.tokens]))
        return Preview(
            text=spell_tokens(self._tokenizer, prompt.tokens),
            tokens=prompt.size,
            context=prompt.size + prepared.free_context,
            dropped_turns=prompt.dropped_turns,
            sampling=prepared.token_request.sampling,
            ignored=prepared.ignored,
            cached=cached.tokens if cached else None,
            cached_offset=cached_offset,
            divergence=find_divergence(self._tokenizer, prompt.tokens, nearest),
        )


def _complete_sampling(sampling: Sampling, free_context: int) -> Sampling:
    given = {name: value for name, value in asdict(sampling).items() if value is not None}
    max_tokens = min(sampling.max_tokens or free_context, free_context)
    return replace(_DEFAULT_SAMPLING, **given | {"max_tokens": max_tokens, "stop_loops": None})


def _complete_start(start: Start, prepared: _PreparedRequest) -> Start:
    return replace(
        start,
        prompt_tokens=prepared.prompt.size,
        dropped_turns=prepared.prompt.dropped_turns,
        ignored=start.ignored + prepared.ignored,
    )
