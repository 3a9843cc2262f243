import pytest


@pytest.fixture
def batches(monkeypatch):
    """The runs of each batch that llama.cpp is given."""
    from shunter_engines.llamacpp.binding import Context

    seen, decode = [], Context.decode
    monkeypatch.setattr(Context, "decode", lambda c, runs: seen.append(runs) or decode(c, runs))
    return seen
