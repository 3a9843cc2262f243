"""A GGUF is served where it lies, and a bad one is named as such."""

import os
import random
import subprocess
import sys
import tracemalloc

import gguf
import pytest

from shunter import EngineFailure
from shunter_engines.llamacpp import weights
from shunter_engines.llamacpp.weights import quantizations, read_header
from tests.engines.llamacpp.weights.samples import LFS_POINTER, write_gguf
from tests.support.assets import small_gguf
from tests.support.tiny_gguf import random_gguf
from tests.support.tiny_mtp import tiny_assistant


@pytest.mark.parametrize("form", ["m.gguf", "./m.gguf", " m.gguf ", "m.gguf:latest", "{}/m.gguf"])
def test_a_file_is_found_from_the_config_and_not_copied(models, form):
    files = write_gguf(models.home / "m.gguf")
    assert models.prepare(form.format(models.home)) == files
    assert not models.folder.exists()


def test_tilde_is_the_home_folder(models, monkeypatch):
    (user := models.home / "user").mkdir()
    monkeypatch.setenv("HOME", str(user))
    assert write_gguf(user / "my model.GGUF") == models.locate("~/my model.GGUF")


def test_a_path_wins_over_a_hub_id(models):
    (folder := models.home / "org/repo").mkdir(parents=True)
    assert write_gguf(folder / "m.gguf") == models.locate("org/repo")


@pytest.mark.parametrize("name", ["m-00001-of-00003.gguf", "m-00003-of-00003.gguf", "."])
def test_any_split_or_their_folder_gives_all_splits(models, name):
    files = write_gguf(models.home / "m.gguf", parts=3)
    assert models.locate(name) == files
    assert read_header(files).parameters == 3 * 64


def test_a_folder_of_several_models_needs_a_tag(models):
    for name in ("m-Q8_0", "m-Q4_K_M", "mmproj-m-Q8_0", "._m-Q8_0"):
        write_gguf(models.home / f"{name}.gguf")
    assert models.locate(".:q8_0") == (models.home / "m-Q8_0.gguf",)
    assert "several models: m-Q4_K_M.gguf, m-Q8_0.gguf." in models.error_of(".")
    assert "Its tags are Q4_K_M, Q8_0" in models.error_of(".:Q2_K")


def test_a_missing_file_gets_the_nearest_name(models):
    [file] = write_gguf(models.home / "model.gguf")
    assert f"does not exist. Did you mean {file}?" in models.error_of("modle.gguf")


@pytest.mark.parametrize("model", ["", "a/b.gguf", "~nobody-here/m", "a\0b", "x" * 5000, "a/b/c:d"])
def test_what_is_neither_a_path_nor_a_hub_id_is_refused(models, model):
    with pytest.raises(EngineFailure, match=r"does not exist|too long"):
        models.locate(model)


def test_a_missing_or_renamed_split_is_named(models):
    first, second = write_gguf(models.home / "m.gguf", parts=2)
    second.unlink()
    assert f"{second} is missing" in models.error_of(first)
    assert "a model of 2 part(s)" in models.error_of(first.rename(models.home / "m.gguf"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is not a GGUF file"),
        (b"<!doctype html>", "is not a GGUF file"),
        (LFS_POINTER, "git lfs pull"),
        (b"GGUF\1\0\0\0" + bytes(64), "format version 1"),
    ],
)
def test_another_kind_of_file_is_named(models, content, cause):
    (models.home / "m.gguf").write_bytes(content)
    assert cause in models.error_of("m.gguf")


def test_near_misses_say_what_to_give(models):
    assert "neither a GGUF model nor model.safetensors" in models.error_of(".")
    write_gguf(models.home / "eyes.gguf", architecture="clip")
    assert "Give the GGUF of the model itself" in models.error_of("eyes.gguf")
    assert "Remove ':Q4_0'" in models.error_of("eyes.gguf:Q4_0")
    (models.home / "model.safetensors").touch()
    assert "Give the folder" in models.error_of("model.safetensors")
    os.mkfifo(models.home / "pipe.gguf")  # reading it would hang
    assert "not a regular file" in models.error_of("pipe.gguf")


def test_a_file_cut_anywhere_is_truncated(models):
    [file] = write_gguf(models.home / "m.gguf")
    data = file.read_bytes()
    for length in range(4, len(data)):
        file.write_bytes(data[:length])
        assert "is truncated" in models.error_of(file)


def test_a_mutated_header_is_read_or_refused_in_little_memory(models):
    [file] = write_gguf(models.home / "m.gguf")
    data, rng, refused = file.read_bytes(), random.Random(0), 0
    extremes = [number.to_bytes(8, "little") for number in (0, 9, 2**26, 2**32, 2**63, 2**64 - 1)]
    tracemalloc.start()
    try:
        for case in range(1500):
            mutant = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                patch = rng.choice([rng.randbytes(1), rng.choice(extremes)])
                at = rng.randrange(len(data) - 64 * 4)
                mutant[at : at + len(patch)] = patch
            (path := models.home / f"{case}.gguf").write_bytes(mutant)
            try:
                assert models.locate(path) == (path,)
            except EngineFailure as error:
                assert str(path) in error.message
                refused += 1
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 750 < refused < 1500
    assert peak < 16 * 2**20


def test_the_header_holds_scalars_and_short_lists(models):
    header = read_header(write_gguf(models.home / "m.gguf"))
    assert header.quantization == "F32"
    assert header.metadata == {
        "general.architecture": "llama",
        "general.file_type": 0,
        "general.sampling.temp": 0.6,
        "llama.attention.head_count": [4, 8],
    }


def test_the_header_of_a_real_model():
    header = read_header([small_gguf()])
    assert (header.parameters, header.quantization) == (134_515_008, "Q8_0")
    assert header.metadata["llama.context_length"] == 8192


def test_the_format_tables_agree_with_the_gguf_library():
    for kind, sizes in gguf.GGML_QUANT_SIZES.items():
        if kind.name != "Q8_1":  # never stored in a file
            assert quantizations.BLOCK_SIZES[kind] == sizes
            assert quantizations.TENSOR_TYPES[kind] == kind.name
    for kind in set(gguf.LlamaFileType) - {gguf.LlamaFileType.GUESSED}:
        assert quantizations.FILE_TYPES[kind.name.partition("_")[2]] == kind


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, shunter_engines.llamacpp.weights; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "gguf", "llama_cpp", "huggingface_hub"}


def test_splits_in_upper_case_are_one_model_that_must_be_renamed(models):
    for part in write_gguf(models.home / "m.gguf", parts=2):
        part.rename(part.with_suffix(".GGUF"))
    assert "Rename all 2, this one to m-00001-of-00002.gguf" in models.error_of(".")


@pytest.mark.parametrize(("name", "architecture"), [("m.gguf", "eagle3"), ("mtp-m.gguf", "qwen35")])
def test_a_draft_head_is_not_served_as_a_model(models, name, architecture):
    random_gguf(models.home / name, architecture, {}, {"blk.64.attn_q.weight": (4, 4)})
    assert "is a draft head" in models.error_of(name)
    with pytest.raises(EngineFailure, match="only Gemma 4's can be used"):
        weights.locate(models.spec(name), draft=True)


def test_an_assistant_is_served_only_as_a_draft_model(models):
    path = tiny_assistant(models.home / "mtp-m.gguf")
    assert "is a draft head" in models.error_of(path.name)
    for name in (path.name, f".:{path.name}"):
        assert weights.locate(models.spec(name), draft=True) == (path,)
