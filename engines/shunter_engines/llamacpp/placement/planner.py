"""Chooses a model's sizes and where its layers go, in the order of llama-server's `--fit`.

Slots and context shrink first, so that the whole model stays on the GPUs. If that leaves too little
context, experts go to main memory, and only then whole layers.
"""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from shunter import Placement
from shunter_engines.llamacpp.gpu import Gpu
from shunter_engines.llamacpp.options import Options
from shunter_engines.llamacpp.placement.estimate import Estimate
from shunter_engines.llamacpp.placement.memory import Memory
from shunter_engines.llamacpp.placement.shape import Shape
from shunter_engines.llamacpp.placement.sizes import Sizes

T = TypeVar("T")

_WORKER_BYTES = 256 * 2**20  # the interpreter and the vocabulary
# A dense model slows down so much off the GPU that its context first shrinks to this.
_SHORT_CONTEXT = 8192
# Experts in main memory cost less, and a model that is divided anyway gets room for an agent.
_AGENT_CONTEXT = 32768


class Needs(NamedTuple):
    """Describes one model to the planner."""

    shape: Shape
    options: Options
    sizes: Callable[[bool], list[Sizes]]
    """Lists the sizes to try, from the best to the smallest, with or without a GPU."""
    companion_bytes: int = 0
    """The projector and the adapters. They and the draft model lie with the output layer."""
    draft: Shape | None = None
    with_head: Shape | None = None
    """The shape with the model's own MTP head, if that is wanted."""


class Plan(NamedTuple):
    """Says how to load a model, and what that is expected to take."""

    sizes: Sizes
    gpu_layers: dict[Gpu, int]
    cpu_experts: int
    gpu_bytes: dict[Gpu, int]
    placement: Placement
    has_head: bool

    @property
    def last_gpu(self) -> Gpu | None:
        """The GPU of the output layer."""
        return next(reversed(self.gpu_layers), None)


def make_plan(needs: Needs, memory: Memory) -> Plan:
    """Return the best plan that fits, or else the smallest. What the user has set is kept."""
    planner = _Planner(needs, memory)
    plan = planner.best()
    if memory.gpus and not plan.gpu_layers:
        return make_plan(needs, Memory(memory.ram, {}))
    if needs.with_head:  # it gets only memory that is left over
        larger = _Planner(needs._replace(shape=needs.with_head), memory).like(plan)
        if larger.placement.fits:
            return larger
    return plan


class _Planner:
    def __init__(self, needs: Needs, memory: Memory) -> None:
        self._needs, self._memory, self._options = needs, memory, needs.options
        self._layers = len(needs.shape.layers)
        self._sizes = needs.sizes(bool(memory.gpus))
        self._estimate = functools.cache(lambda sizes: Estimate(needs.shape, sizes, needs.options))
        self._companions = functools.cache(self._companion_bytes)
        given = self._options.gpu_layers
        wanted = self._layers if given is None else min(given, self._layers)
        self._wanted_layers = wanted if memory.gpus else 0
        blocks = self._layers - 1 if needs.shape.has_experts else 0
        if (experts := self._options.cpu_experts) is None:
            self._expert_choices = range(blocks + 1 if memory.gpus else 1)
        else:
            count = blocks if experts is True else min(experts, blocks)
            self._expert_choices = range(count, count + 1)

    def best(self) -> Plan:
        plan = self._undivided() or self._divided()
        # Slots that gave way come back, as far as they cost no context and move nothing.
        for sizes in self._sizes[: self._sizes.index(plan.sizes)]:
            more = sizes._replace(context=plan.sizes.context, cells=plan.sizes.cells)
            if more.slots == plan.sizes.slots:
                break
            if (larger := self._plan(more, plan.gpu_layers, plan.cpu_experts)).placement.fits:
                return larger
        return plan

    def like(self, plan: Plan) -> Plan:
        """Count this model at another plan's sizes, with its layers in the same places."""
        return self._plan(plan.sizes, plan.gpu_layers, plan.cpu_experts)

    def _undivided(self) -> Plan | None:
        """Shrink the sizes until all that may lie on the GPUs does."""
        floor = _AGENT_CONTEXT if len(self._expert_choices) > 1 else _SHORT_CONTEXT
        floor = min(floor, self._sizes[0].context) if self._memory.gpus else 0
        experts = self._expert_choices[0]
        return _first_fitting(
            [sizes for sizes in self._sizes if sizes.context >= floor],
            lambda sizes: self._place(sizes, self._wanted_layers, experts),
        )

    def _divided(self) -> Plan:
        """Move what the GPUs cannot hold to main memory, and shrink the sizes until that can."""
        ceiling = max(_AGENT_CONTEXT, self._sizes[-1].context)
        slots = max(2, self._sizes[-1].slots or 0)
        choices = [s for s in self._sizes if s.context <= ceiling and (s.slots or 0) <= slots]
        return _first_fitting(choices, self._fill_gpus) or self._fill_gpus(choices[-1])

    def _fill_gpus(self, sizes: Sizes) -> Plan:
        """Offload as much as the GPUs hold, whatever that leaves for main memory."""
        steps = [(self._wanted_layers, experts) for experts in self._expert_choices]
        if self._options.gpu_layers is None:
            fewer = reversed(range(self._wanted_layers))
            steps += [(layers, self._expert_choices[-1]) for layers in fewer]

        def place(step: tuple[int, int]) -> Plan:
            return self._place(sizes, *step)

        first = bisect.bisect_left(steps, True, key=lambda s: self._gpus_hold(place(s).gpu_bytes))
        return place(steps[min(first, len(steps) - 1)])

    def _place(self, sizes: Sizes, layers: int, cpu_experts: int) -> Plan:
        """Divide this many layers among the GPUs, in the first way that they can hold."""
        for split in self._splits(sizes, layers, cpu_experts):
            plan = self._plan(sizes, {gpu: n for gpu, n in split.items() if n}, cpu_experts)
            if self._gpus_hold(plan.gpu_bytes):
                break
        return plan

    def _splits(self, sizes: Sizes, layers: int, cpu_experts: int) -> Iterator[dict[Gpu, int]]:
        limits = self._memory.gpus
        shares = self._options.tensor_split or [max(1, limit) for limit in limits.values()]
        ends = [round(layers * part / sum(shares)) for part in itertools.accumulate(shares)]
        yield dict(zip(limits, (b - a for a, b in itertools.pairwise([0, *ends])), strict=False))
        if len(limits) < 2 or self._options.tensor_split:
            return
        # Layers differ in size, so fill each GPU in turn, from the last.
        first, *others = limits
        split, start, end = {}, self._layers - layers, self._layers
        for gpu in reversed(others):
            split[gpu] = 0
            for begin in reversed(range(start, end)):
                if self._on_gpu(sizes, range(begin, end), layers, cpu_experts) > limits[gpu]:
                    break
                split[gpu] += 1
            end -= split[gpu]
        yield {first: end - start} | dict(reversed(split.items()))

    def _plan(self, sizes: Sizes, split: dict[Gpu, int], cpu_experts: int) -> Plan:
        estimate, memory, offloaded = self._estimate(sizes), self._memory, sum(split.values())
        starts = itertools.accumulate(split.values(), initial=self._layers - offloaded)
        gpu_bytes = {
            gpu: self._on_gpu(sizes, range(*ends), offloaded, cpu_experts)
            for gpu, ends in zip(split, itertools.pairwise(starts), strict=True)
        }
        cpu_bytes = estimate.on_cpu(self._layers - offloaded, cpu_experts)
        cpu_bytes += self._companions(sizes, bool(split))[1]
        on_gpus = sum(gpu_bytes.values())
        reserve = _WORKER_BYTES + estimate.checkpoints + estimate.hidden_states
        ram = cpu_bytes + reserve + (on_gpus if memory.unified else 0)
        placement = Placement(
            fits=ram <= memory.ram and self._gpus_hold(gpu_bytes),
            context=sizes.context,
            slots=sizes.slots,
            layers=self._layers,
            gpu_layers=offloaded,
            cpu_experts=cpu_experts if split else 0,
            devices={gpu.name: count for gpu, count in split.items()},
            gpu_bytes=on_gpus,
            cpu_bytes=cpu_bytes,
            reserve_bytes=reserve,
            unified_memory=any(gpu.unified for gpu in split),
        )
        return Plan(sizes, split, cpu_experts, gpu_bytes, placement, self._needs.shape.has_head)

    def _on_gpu(self, sizes: Sizes, layers: range, offloaded: int, cpu_experts: int) -> int:
        borrows = bool(cpu_experts or offloaded < self._layers)
        companions = self._companions(sizes, True)[0] if layers.stop == self._layers else 0
        return self._estimate(sizes).on_gpu(layers, cpu_experts, borrows=borrows) + companions

    def _companion_bytes(self, sizes: Sizes, on_gpu: bool) -> tuple[int, int]:
        """Count the projector, the adapters and the draft model: on a GPU, and in main memory."""
        fixed, gpu, cpu = self._needs.companion_bytes, 0, 0
        if draft := self._needs.draft:
            estimate, layers = Estimate(draft, sizes, self._options), len(draft.layers)
            gpu = estimate.on_gpu(range(layers if on_gpu else 0), 0, borrows=False)
            cpu = estimate.on_cpu(0 if on_gpu else layers, 0)
        return (gpu + fixed, cpu) if on_gpu else (0, cpu + fixed)

    def _gpus_hold(self, gpu_bytes: dict[Gpu, int]) -> bool:
        return all(size <= self._memory.gpus[gpu] for gpu, size in gpu_bytes.items())


def _first_fitting(choices: Sequence[T], plan_for: Callable[[T], Plan]) -> Plan | None:
    """Each choice must need less memory than the one before."""
    first = bisect.bisect_left(choices, True, key=lambda choice: plan_for(choice).placement.fits)
    return plan_for(choices[first]) if first < len(choices) else None
