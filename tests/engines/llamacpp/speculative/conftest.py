import pytest

from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.speculative import mtp_head
from shunter_engines.llamacpp.speculative.prompt_lookup import PromptLookup
from shunter_engines.llamacpp.speculative.step_costs import StepCosts


@pytest.fixture
def head_logits(monkeypatch):
    """Makes an MTP head the only source of drafts, and has it propose three tokens each time.

    Maps the tokens so far to the logits of each proposal that followed them, one row for a token.
    """
    monkeypatch.setattr(StepCosts, "seconds", lambda curve, size: 1.0)
    monkeypatch.setattr(PromptLookup, "proposals", lambda *arguments: ())
    monkeypatch.setattr(mtp_head.MtpHead, "is_worthwhile", True)
    monkeypatch.setattr(mtp_head, "MIN_PROBABILITY", 0)
    seen, by_slot = {}, {}
    predict, propose = binding.MtpContext.predict, mtp_head.MtpHead.propose

    def recording_predict(context, inputs):
        predictions = predict(context, inputs)
        for each, (logits, _) in zip(inputs, predictions, strict=False):
            by_slot.setdefault(each.slot, []).append(logits.copy())
        return predictions

    def recording_propose(head, jobs, batch):
        by_slot.clear()
        proposals = propose(head, jobs, batch)
        for job in proposals:
            seen.setdefault(tuple(job.tokens), []).append(by_slot.pop(batch[job].slot))
        return proposals

    monkeypatch.setattr(binding.MtpContext, "predict", recording_predict)
    monkeypatch.setattr(mtp_head.MtpHead, "propose", recording_propose)
    return seen
