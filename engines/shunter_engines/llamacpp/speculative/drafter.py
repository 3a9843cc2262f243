"""Chooses each step's drafts, from their acceptance rates and what their tokens cost."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.scheduling.scheduler import BatchEntry
from shunter_engines.llamacpp.speculative.acceptance import AcceptanceRates, Proposal
from shunter_engines.llamacpp.speculative.draft_source import DraftSource
from shunter_engines.llamacpp.speculative.prompt_lookup import EarlierReplies, PromptLookup
from shunter_engines.llamacpp.speculative.step_costs import (
    StepCosts,
    best_draft_length,
    depth_class,
)

_MAX_DRAFT_TOKENS = 31
_MIN_PROBABILITY = 0.15
_GOOD_PROBABILITY = 0.7  # of a lookup's first token, above which no model or head is run
_MAX_SALTS = 64


@dataclass
class _History:
    """What the earlier replies under one cache salt have shown."""

    replies: EarlierReplies = field(default_factory=EarlierReplies)
    rates: dict[bool, AcceptanceRates] = field(
        default_factory=lambda: {False: AcceptanceRates(), True: AcceptanceRates()}
    )
    """For replies without and with constraints."""


@dataclass
class _JobState:
    lookup: PromptLookup
    rates: AcceptanceRates
    proposals: list[Proposal] = field(default_factory=list)
    proposed_at: int = 0

    def probabilities(self, proposal: Proposal) -> list[float]:
        """Return, for each token, the probability that it and all before it are accepted."""
        rates = map(self.rates.acceptance_rate, proposal.evidence)
        return list(itertools.accumulate(rates, operator.mul))

    def best(self) -> Proposal:
        return max(
            self.proposals,
            key=lambda proposal: self.rates.acceptance_rate(proposal.evidence[0]),
            default=Proposal([], []),
        )


class Drafter:
    """Picks drafts from prompt lookup and a `DraftSource`, and learns from each step's result.

    A step's size changes its rounding. So that a seeded request is reproducible, its drafts follow
    from the request alone: it uses no history, and `token_cost` in place of measured times.
    """

    def __init__(self, source: DraftSource | None, *, token_cost: float, recurrent: bool):
        self._source = source
        self._token_cost = token_cost
        # A recurrent model loses a whole draft to one wrong token, so it needs surer ones.
        self._exponent = 3 if recurrent else 1
        self._costs_by_depth = defaultdict[int, StepCosts](StepCosts)
        self._costs = StepCosts()
        self._histories: dict[str | None, _History] = {}
        self._states = WeakKeyDictionary[Job, _JobState]()
        self._size_without_drafts = 0

    def propose(self, batch: Mapping[Job, BatchEntry], room: int) -> dict[Job, list[int]]:
        """Return drafts of up to `room` tokens in all, for a step in which every job decodes."""
        self._size_without_drafts = size = sum(len(entry.tokens) for entry in batch.values())
        self._costs = self._costs_by_depth[depth_class(entry.start for entry in batch.values())]
        seeded = all(job.sampling.seed is not None for job in batch)
        states = {job: self._look_up(job) for job in batch}
        if self._source and (seeded or self._source.is_worthwhile):
            unsure = {
                job: state.rates
                for job, state in states.items()
                if max(state.probabilities(state.best()), default=0) < _GOOD_PROBABILITY
            }
            for job, proposal in self._source.propose(unsure, batch).items():
                states[job].proposals.append(proposal)
        candidates = [
            (probability, job, token)
            for job, state in states.items()
            for token, probability in self._draft_candidates(job, state, len(batch[job].tokens))
        ]
        candidates.sort(key=lambda candidate: -candidate[0])
        probabilities = [probability for probability, _, _ in candidates[: max(0, room)]]
        cost = (lambda size: None) if seeded else self._costs.seconds
        drafts: dict[Job, list[int]] = {}
        length = best_draft_length(cost, self._token_cost, size, len(batch), probabilities)
        for _, job, token in candidates[:length]:
            drafts.setdefault(job, []).append(token)
        return drafts

    def learn(self, batch: Mapping[Job, BatchEntry], seconds: float, sampled: int) -> None:
        """Update costs and acceptance rates after a step that sampled `sampled` tokens."""
        self._costs.record(sum(len(entry.tokens) for entry in batch.values()), seconds)
        for job in batch:
            state = self._states[job]
            for proposal in state.proposals:
                state.rates.learn(proposal, job.tokens[state.proposed_at :])
        if self._source:
            plain = self._costs.seconds(self._size_without_drafts) or seconds
            self._source.record_saving(saved=plain * sampled / len(batch) - seconds)

    def forget(self, job: Job) -> None:
        if self._states.pop(job, None):
            self._history_of(job).replies.add(job.tokens[job.prompt_length :])
        if self._source:
            self._source.forget(job)

    def close(self) -> None:
        if self._source:
            self._source.close()

    def _look_up(self, job: Job) -> _JobState:
        if not (state := self._states.get(job)):
            history = self._history_of(job) if job.sampling.seed is None else _History()
            lookup = PromptLookup(job.tokens[: job.prompt_length], job.prediction, history.replies)
            rates = AcceptanceRates(history.rates[bool(job.constraints)])
            state = self._states[job] = _JobState(lookup, rates)
        state.proposals = list(state.lookup.proposals(job.tokens, _MAX_DRAFT_TOKENS))
        state.proposed_at = len(job.tokens)
        return state

    def _draft_candidates(
        self, job: Job, state: _JobState, pending: int
    ) -> list[tuple[int, float]]:
        """Return the likely start of the best proposal, as far as limit and grammar allow."""
        if self._exponent > 1 and pending > 1:  # or rejections would pile up tokens to redo
            return []
        proposal = state.best()
        probabilities = [p**self._exponent for p in state.probabilities(proposal)]
        length = min(sum(p >= _MIN_PROBABILITY for p in probabilities), job.tokens_left - 1)
        if length and job.constraints:
            length = job.constraints.count_valid(proposal.tokens[:length])
        return list(zip(proposal.tokens[:length], probabilities, strict=False))

    def _history_of(self, job: Job) -> _History:
        history = self._histories[job.salt] = self._histories.pop(job.salt, _History())
        if len(self._histories) > _MAX_SALTS:
            del self._histories[next(iter(self._histories))]
        return history
