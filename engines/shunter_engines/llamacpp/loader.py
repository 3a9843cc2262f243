"""Loads a model, and builds the components that its step loop runs on."""

import logging
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from shunter import EngineFailure, ModelInfo, ModelSpec, Placement
from shunter_engines.common import cpu
from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.jobs.output_processor import OutputProcessor
from shunter_engines.llamacpp.kv_cache.disk_cache import DiskKVCache
from shunter_engines.llamacpp.kv_cache.disk_store import DiskStore
from shunter_engines.llamacpp.kv_cache.fingerprints import adapter_fingerprints
from shunter_engines.llamacpp.kv_cache.prefix_cache import PrefixCache
from shunter_engines.llamacpp.options import Options, Rope
from shunter_engines.llamacpp.placement.estimate import Estimate
from shunter_engines.llamacpp.placement.loading import load_to_fit
from shunter_engines.llamacpp.placement.memory import ram_budget
from shunter_engines.llamacpp.placement.needs import prepared_needs
from shunter_engines.llamacpp.placement.planner import Needs, Plan
from shunter_engines.llamacpp.placement.sizes import cached_slots, head_sizes, trained_context
from shunter_engines.llamacpp.scheduling.scheduler import MAX_EXTRA_OUTPUTS, Scheduler
from shunter_engines.llamacpp.speculative.draft_model import DraftModel
from shunter_engines.llamacpp.speculative.draft_source import DraftSource
from shunter_engines.llamacpp.speculative.drafter import Drafter
from shunter_engines.llamacpp.speculative.mtp_head import MtpHead
from shunter_engines.llamacpp.step_loop import Components, Inbox
from shunter_engines.llamacpp.tokenizer import GgufTokenizer
from shunter_engines.llamacpp.tuning.choices import Choices
from shunter_engines.llamacpp.tuning.steps import uses_cpu
from shunter_engines.llamacpp.tuning.threads import ThreadCount
from shunter_engines.llamacpp.weights import companions
from shunter_engines.llamacpp.weights.header import read_header

_log = logging.getLogger("shunter.llamacpp")


def load_model(spec: ModelSpec, info: ModelInfo) -> tuple["Loader", Placement]:
    """Load a model so that it fits the free memory. This blocks, so call it off the event loop."""
    needs = prepared_needs(spec, read_header(info.files))
    if (spec.context or 0) > (trained := trained_context(needs.shape, spec.options)):
        _log.warning(
            "%s was trained on %d tokens, and may lose its way beyond them. See `rope_scaling`.",
            *(info.files[0].name, trained),
        )
    return load_to_fit(spec, needs, partial(Loader, spec, info, needs))


class Loader:
    """Loads the weights, adapters, projector, draft model and KV caches, as one plan says."""

    def __init__(self, spec: ModelSpec, info: ModelInfo, needs: Needs, plan: Plan) -> None:
        self._spec, self._info, self._needs, self._plan = spec, info, needs, plan
        self._options: Options = spec.options
        self._threads = self._options.threads or cpu.usable_cores()
        self._slots = plan.sizes.slots or 1
        self.context = plan.sizes.context
        self._choices = Choices(
            info.files, self._options, plan.placement, may_be_plain=self._plain_attention_fits()
        )
        if self._choices.attention == "plain":
            self._options = replace(self._options, flash_attention=False)
        self.model = binding.Model(
            info.files[0],
            gpu_layers=plan.gpu_layers,
            cpu_experts=plan.cpu_experts,
            mtp_head=plan.has_head,
            repack=self._choices.layouts.repack,
        )
        for name, path in companions.adapters(spec).items():
            self.model.load_adapter(name, path)
        self.projector = None
        if mmproj := companions.projector(spec):
            self.projector = binding.Projector(
                mmproj, self.model, threads=self._threads, gpu=plan.last_gpu
            )
        self.tokenizer = GgufTokenizer(self.model, info.chat_template, images=bool(self.projector))
        min_ubatch = self.projector.min_ubatch if self.projector else 0
        draft, draft_choices = None, self._choices
        if needs.draft:
            draft, draft_choices = self._load_draft(len(needs.draft.layers))
        make_context = self._context_factory(draft, draft_choices)
        self._kv_cache = self._create_kv_cache(
            self.model, self._choices, make_context, min_ubatch, self._options.rope
        )
        try:
            self._draft = self._draft_source(draft, draft_choices)
        except EngineFailure:
            self._kv_cache[0].close()  # all else is freed with this object
            raise

    def build_components(self, inbox: Inbox) -> Components:
        """Build the scheduler and the rest around the KV cache."""
        options, info, cells = self._options, self._info, self._plan.sizes.cells
        context, cache = self._kv_cache
        follows_load = uses_cpu(self._plan.placement) and not options.threads
        if not context.can_generate:
            context.close()
            raise EngineFailure(
                f"{info.files[0].name} ({info.family}) does not write text token by token. "
                "Use a chat or completion model."
            )
        disk_cache = None
        if options.disk_cache_gib:
            store = DiskStore(self._spec.folder / "prefixes", int(options.disk_cache_gib * 2**30))
            # Only LongRoPE depends on the cells. Other prefixes outlast a load with less memory.
            has_long_rope = any(name.startswith("rope_factors") for name, _, _ in info.tensors)
            nominal = cells if has_long_rope else self._needs.sizes(False)[0].cells
            fingerprints = adapter_fingerprints(
                info, options, companions.adapters(self._spec), binding.system_info(), nominal
            )
            disk_cache = DiskKVCache(store, fingerprints, cache, context, inbox.put)
        _log.info(
            "%s: context %d, KV pool %d, %d slots, %d threads",
            *(info.files[0].name, self.context, cells, self._slots, self._threads),
        )
        chunk, token_cost = self._choices.steps
        drafter = Drafter(self._draft, token_cost=token_cost, recurrent=self.model.is_recurrent)
        return Components(
            model=self.model,
            context=context,
            cache=cache,
            scheduler=Scheduler[Job](
                cache,
                slots=self._slots,
                batch_size=context.batch_size,
                prefill_chunk=options.prefill_chunk or chunk,
                token_cost=token_cost,
                recurrent=self.model.is_recurrent,
            ),
            processor=OutputProcessor(context, self.tokenizer, skip_forced=options.speculate),
            projector=self.projector,
            drafter=drafter if options.speculate else None,
            disk_cache=disk_cache,
            threads=ThreadCount(self._threads) if follows_load else None,
        )

    def _plain_attention_fits(self) -> bool:
        """Without flash attention, a step holds all its scores at once, beyond the plan."""
        shape, plan = self._needs.shape, self._plan
        # A quantized cache rules it out, and a draft model or a head would need more as well.
        if self._options.kv_type != "f16" or self._needs.draft or plan.has_head:
            return False
        flash, plain = (
            Estimate(shape, plan.sizes, replace(self._options, flash_attention=each))
            for each in (True, False)
        )
        extra = plain.on_cpu(len(shape.layers), 0) - flash.on_cpu(len(shape.layers), 0)
        return plan.placement.cpu_bytes + extra <= ram_budget(self._spec)

    def _context_factory(
        self, draft: binding.Model | None, draft_choices: Choices
    ) -> Callable[..., binding.Context]:
        """An MTP head, in the model's file or an assistant's, needs a context that feeds it."""
        assistant = draft if self._needs.draft and self._needs.draft.is_assistant else None
        if not (self._plan.has_head or assistant):
            return binding.Context
        batch = head_sizes(self._plan.sizes, assistant=bool(assistant)).batch
        hook = (draft_choices if assistant else self._choices).create_hook(self._threads)
        return partial(binding.MtpContext, assistant=assistant, head_batch=batch, head_hook=hook)

    def _create_kv_cache(
        self,
        model: binding.Model,
        choices: Choices,
        make_context: Callable[..., binding.Context] = binding.Context,
        min_ubatch: int = 0,
        rope: Rope | None = None,
    ) -> tuple[binding.Context, PrefixCache]:
        options, cells = self._options, self._plan.sizes.cells
        trimmable = model.memory_can_be_trimmed
        batch = self._plan.sizes.batch
        slots = cached_slots(self._slots, batch, trimmable=trimmable)
        context = make_context(
            model,
            cells=cells,
            slots=slots,
            batch=batch,
            threads=self._threads,
            flash_attention=options.flash_attention,
            kv_type=options.kv_type,
            extra_outputs=MAX_EXTRA_OUTPUTS,
            min_ubatch=min_ubatch,
            rope=rope,
            hook=choices.create_hook(self._threads),
        )
        return context, PrefixCache(context, slots=slots, cells=cells, trimmable=trimmable)

    def _draft_source(self, draft: binding.Model | None, choices: Choices) -> DraftSource | None:
        name, context = self._info.files[0].name, self._kv_cache[0]
        if isinstance(context, binding.MtpContext):
            _log.info("%s: drafts come from its MTP head", name)
            return MtpHead(context)
        if not draft:
            if self._needs.with_head:
                _log.info("%s: its MTP head is left out", name)
            return None
        kv_cache = self._create_kv_cache(draft, choices)
        return DraftModel(*kv_cache, min(draft.vocab_size, self.model.vocab_size))

    def _load_draft(self, layers: int) -> tuple[binding.Model, Choices]:
        files, gpu = companions.draft_files(self._spec), self._plan.last_gpu
        assert files
        choices = Choices(files, self._options, self._plan.placement)
        draft = binding.Model(
            files[0], gpu_layers={gpu: layers} if gpu else None, repack=choices.layouts.repack
        )
        name = f"`draft_model`: {self._options.draft_model}"
        if draft.is_recurrent:
            raise EngineFailure(f"{name} is recurrent or hybrid, and cannot take back a guess.")
        # Sizes of one family differ in their padding, and in a few control tokens.
        ids = range(min(draft.vocab_size, self.model.vocab_size))
        same = sum(draft.piece(n, special=True) == self.tokenizer.spelling(n) for n in ids)
        if same < 0.99 * max(draft.vocab_size, self.model.vocab_size):
            raise EngineFailure(f"{name} has another vocabulary. Use a model of the same family.")
        return draft, choices
