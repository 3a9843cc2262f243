"""Proposes draft tokens with a model's own multi-token prediction (MTP) head."""

import time
from collections.abc import Mapping

from shunter_engines.llamacpp.binding import MtpContext
from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.scheduling.scheduler import BatchEntry
from shunter_engines.llamacpp.speculative.acceptance import AcceptanceRates, Proposal
from shunter_engines.llamacpp.speculative.draft_source import (
    MIN_PROBABILITY,
    DraftSource,
    top_token,
)

_MAX_DRAFT_TOKENS = 3  # llama-server's default


class MtpHead(DraftSource):
    """Holds nothing for a job, since the context keeps the head in step with each slot."""

    def __init__(self, context: MtpContext) -> None:
        super().__init__()
        self._context = context

    def propose(
        self, jobs: Mapping[Job, AcceptanceRates], batch: Mapping[Job, BatchEntry]
    ) -> dict[Job, Proposal]:
        began, context = time.perf_counter(), self._context
        first = {}
        for job in jobs:
            slot, start, tokens, _ = batch[job]
            # The model must have decoded all but the last token, to have its hidden state.
            if found := context.head_input(slot, start + len(tokens) - 1, tokens[-1]):
                first[job] = found
        proposals: dict[Job, Proposal] = {}
        probabilities, inputs = dict.fromkeys(first, 1.0), first
        for _ in range(_MAX_DRAFT_TOKENS):
            if not inputs:
                break
            predictions, fed, inputs = context.predict(list(inputs.values())), inputs, {}
            for job, (logits, hidden) in zip(fed, predictions, strict=False):
                token, evidence = top_token(logits)
                proposal = proposals.setdefault(job, Proposal([], []))
                proposal.tokens.append(token)
                proposal.evidence.append(evidence)
                probabilities[job] *= jobs[job].acceptance_rate(evidence)
                if probabilities[job] >= MIN_PROBABILITY:
                    inputs[job] = context.following(fed[job], token, hidden)
        for each in first.values():  # accepted tokens come back with the model's own hidden states
            context.discard_predictions(each)
        self._spent = time.perf_counter() - began
        return proposals
