"""Turns a request into a job, and refuses what would fail a whole batch or abort llama.cpp."""

from collections.abc import Collection

from msgspec.structs import replace

from shunter import (
    ContextOverflow,
    InvalidRequest,
    NotFound,
    TokenRequest,
    Unsupported,
)
from shunter_engines.common.extra_samplers import read_extra_samplers
from shunter_engines.llamacpp.binding import Model
from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.jobs.progress import ProgressMeter
from shunter_engines.llamacpp.sampling.constraints import Constraints
from shunter_engines.llamacpp.sampling.grammar import GrammarCompiler
from shunter_engines.llamacpp.sampling.sampler import Sampler
from shunter_engines.llamacpp.tokenizer import GgufTokenizer
from shunter_engines.llamacpp.vision.layout import ImageProcessor, PromptLayout

_MAX_TOP_LOGPROBS = 512
_MAX_PROMPT_TOP_LOGPROBS = 2**21  # for all the tokens of a prompt together


def is_quick_to_build(request: TokenRequest) -> bool:
    """Whether the request's job can be built on the event loop without holding it up."""
    return not (request.images or request.extra or _is_constrained(request))


class JobBuilder:
    """Validates a request, lays out its images and compiles its grammar."""

    def __init__(
        self,
        model: Model,
        tokenizer: GgufTokenizer,
        image_processor: ImageProcessor | None,
        context: int,
    ) -> None:
        self._model = model
        self._tokenizer = tokenizer
        self._image_processor = image_processor
        self._context = context
        self._grammars = GrammarCompiler(tokenizer)

    @property
    def image_processor(self) -> ImageProcessor:
        if not self._image_processor:
            raise Unsupported(
                "This model has no projector for images. Name one in `options: {mmproj: …}`.",
                field="images",
            )
        return self._image_processor

    def build(self, request: TokenRequest) -> Job:
        self._validate(request)
        images = None
        if request.images:
            images = self.image_processor.lay_out(
                request.tokens, request.images, request.cache_salt
            )
        tokens = images.cells.copy() if images else list(request.tokens)
        if (room := self._context - len(tokens)) < 1:
            raise ContextOverflow(
                f"A prompt of {len(tokens)} tokens leaves no room in a context of {self._context}."
            )
        limit = min(request.sampling.max_tokens or room, room)
        sampling = replace(request.sampling, max_tokens=limit)
        eos_ids = () if sampling.ignore_eos else self._tokenizer.end_ids
        job = Job(
            tokens,
            adapter=request.adapter,
            salt=request.cache_salt,
            priority=request.priority,
            prompt_logprobs=request.prompt_logprobs,
            deterministic=sampling.seed is not None or not sampling.temperature,
            stable_length=_stable_cells(request, images, self._tokenizer.image_id),
            sampling=sampling,
            prompt_length=len(tokens),
            prediction=request.prediction,
            tokens_left=limit,
            end_ids=frozenset((*eos_ids, *(sampling.stop_token_ids or ()))),
            top_logprobs=request.logprobs,
            images=images,
            progress=ProgressMeter(len(tokens)) if request.return_progress else None,
        )
        if _is_constrained(request):
            matcher = None if request.grammar is None else self._grammars.compile(request.grammar)
            job.constraints = Constraints(self._tokenizer, sampling, matcher, job.end_ids)
        if not is_quick_to_build(request):  # DRY, for one, starts by reading the whole vocabulary
            text = [token for token in tokens if token >= 0]
            job.sampler = Sampler(self._model, sampling, text, read_extra_samplers(request.extra))
        return job

    def _validate(self, request: TokenRequest) -> None:
        sampling, tokens = request.sampling, request.tokens
        if not tokens:
            raise InvalidRequest("The prompt is empty.", field="prompt")
        if request.images or self._image_processor:
            tokens = self.image_processor.without_markers(tokens, request.images)
        self._check_ids(tokens, "prompt")
        self._check_ids(request.prediction, "prediction")
        self._check_ids(sampling.logit_bias or (), "logit_bias")
        self._check_ids(sampling.stop_token_ids or (), "stop_token_ids")
        if request.adapter is not None and request.adapter not in self._model.adapters:
            known = ", ".join(self._model.adapters) or "none"
            raise NotFound(
                f"This model has no adapter {request.adapter!r}. It has: {known}.", field="adapter"
            )
        if sampling.ignore_eos and request.grammar is not None:
            raise InvalidRequest(
                "`ignore_eos` cannot go with tools or an output format: their grammar has to end.",
                field="ignore_eos",
            )
        _check_logprobs(request)

    def _check_ids(self, ids: Collection[int], field: str) -> None:
        size = self._tokenizer.size
        if ids and (min(ids) < 0 or max(ids) >= size):
            raise InvalidRequest(
                f"Token ids in `{field}` must lie between 0 and {size - 1}.", field=field
            )


def _stable_cells(
    request: TokenRequest, images: PromptLayout | None, marker: int | None
) -> int | None:
    """Convert `stable_length` from tokens to cells, of which an image's marker takes many."""
    length = request.stable_length
    if length is None or not images:
        return length
    before = images.parts[: request.tokens[:length].count(marker)]
    return length + sum(len(image.cells) - 1 for image in before)


def _is_constrained(request: TokenRequest) -> bool:
    sampling = request.sampling
    return request.grammar is not None or bool(sampling.logit_bias or sampling.min_tokens)


def _check_logprobs(request: TokenRequest) -> None:
    limit = _MAX_TOP_LOGPROBS
    if request.prompt_logprobs:
        if request.images:
            raise Unsupported("A prompt with images has no log probabilities.", field="echo")
        limit = min(limit, _MAX_PROMPT_TOP_LOGPROBS // len(request.tokens))
    if not 0 <= (request.logprobs or 0) <= limit:
        raise InvalidRequest(
            f"This request can have 0 to {limit} alternatives for each token.", field="logprobs"
        )
