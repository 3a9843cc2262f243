import numpy as np
import pytest

from shunter_engines.llamacpp import binding
from shunter_engines.llamacpp.kernels.compiler import compiled_library
from shunter_engines.llamacpp.tuning import layouts, products, saved
from shunter_engines.llamacpp.weights.quantizations import TYPE_NUMBERS
from tests.support.tiny_gguf import tiny_gguf

Q4_0 = TYPE_NUMBERS["Q4_0"]


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ((0.5, 1.02, 1.3, 1.5), 64),
        ((2, 2, 2, 2), 1),
        ((2, 0.9, 2, 2), 64),
        ((2, 2, 2, 1), None),
    ],
)
def test_a_way_must_win_at_every_larger_size_too(gains, expected):
    sizes = zip((1, 16, 64, 128), gains, strict=True)
    times = {size: {"kernel": 1, "file": 9, "repacked": gain} for size, gain in sizes}
    assert layouts.wins_from(times, "kernel", ("file", "repacked")) == expected


def test_only_ways_that_exist_for_a_type_are_timed():
    times = products.time_products(TYPE_NUMBERS["Q5_1"], binding.Kernels(compiled_library()))
    assert {tuple(ways) for ways in times.values()} == {("file",)}


def test_a_measurement_is_made_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(saved, "cache_folder", lambda: tmp_path)
    first, second = {1: {"file": 1.0}}, {1: {"file": 2.0}}
    measure = iter([first, second]).__next__
    assert [saved.remembered("size", None, measure) for _ in range(2)] == [first, first]
    next(tmp_path.rglob("size.json")).write_text("{")
    assert [saved.remembered("size", None, measure) for _ in range(2)] == [second, second]


def logits(model, tokens, file=None):
    hook = binding.GraphHook(binding.Kernels(compiled_library()))
    if file:
        hook.use_file_layout({Q4_0: 8})
        assert hook.map_weights([file], [Q4_0])
    context = binding.Context(model, cells=256, slots=1, batch=64, threads=2, hook=hook)
    assert context.decode([(0, 0, range(3, 3 + tokens), 1)])
    result = context.logits(tokens - 1).copy()
    context.close()
    return result


@pytest.mark.parametrize("kind", ["plain", "experts"])
def test_only_large_steps_read_the_file_and_they_compute_the_same(tmp_path, kind):
    file, zeroed = tmp_path / "model.gguf", tmp_path / "zeroed.gguf"
    binding.quantize(tiny_gguf(tmp_path / "floats.gguf", kind), file, "Q4_0", 1)
    data = file.read_bytes()
    zeroed.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    model = binding.Model(file)
    stock = logits(model, 40)
    np.testing.assert_allclose(logits(model, 40, file), stock, atol=0.05 * stock.std())
    assert not np.allclose(logits(model, 40, zeroed), stock, atol=0.05 * stock.std())
    assert np.array_equal(logits(model, 4, zeroed), logits(model, 4))
