"""Defines a source of drafts that takes time to run, and is paused while it saves less."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from shunter_engines.llamacpp.jobs.job import Job
from shunter_engines.llamacpp.scheduling.scheduler import BatchEntry
from shunter_engines.llamacpp.speculative.acceptance import (
    STRENGTH_LEVELS,
    AcceptanceRates,
    Evidence,
    Proposal,
)

MIN_PROBABILITY = 0.5
"""A proposal grows while all its tokens are at least this likely to be accepted."""
_PAUSE_STEPS = 256
_STEPS_PER_REVIEW = 16


class DraftSource(ABC):
    """A draft model or an MTP head."""

    def __init__(self) -> None:
        self._spent: float | None = None
        """The seconds that this step's `propose` took, if they count."""
        self._savings: list[float] = []
        self._pause_left = 0

    @property
    def is_worthwhile(self) -> bool:
        return self._pause_left <= 0

    @abstractmethod
    def propose(
        self, jobs: Mapping[Job, AcceptanceRates], batch: Mapping[Job, BatchEntry]
    ) -> dict[Job, Proposal]:
        """Decode greedily for these jobs of the batch, while the tokens are likely to be right."""

    def record_saving(self, saved: float) -> None:
        """Note the seconds that a step's drafts saved, and pause if drafting takes longer."""
        self._pause_left -= 1
        if self._spent is not None:
            self._savings.append(saved - self._spent)
            self._spent = None
        if len(self._savings) >= _STEPS_PER_REVIEW:
            self._pause_left = _PAUSE_STEPS if sum(self._savings) < 0 else 0
            self._savings.clear()

    def forget(self, job: Job) -> None:  # noqa: B027
        """Free what is held for a job that has ended."""

    def close(self) -> None:  # noqa: B027
        """Free what is held for all jobs."""


def top_token(logits: npt.NDArray[np.float32]) -> tuple[int, Evidence]:
    token = int(logits.argmax())
    confidence = 1 / float(np.exp(logits - logits[token]).sum())
    strength = 0 if math.isnan(confidence) else int(confidence * STRENGTH_LEVELS)  # it may overflow
    return token, Evidence("model", min(strength, STRENGTH_LEVELS - 1))
