"""These tests compile the kernels for each instruction set, also under sanitizers."""

import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest

from shunter_engines.llamacpp.kernels import compiler
from tests.engines.llamacpp.kernels import attention_cases, matmul_cases
from tests.engines.llamacpp.kernels.attention_cases import Type

pytestmark = pytest.mark.kernel
SANITIZED = ["cc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
BUILDS = {
    "this CPU": ([*SANITIZED, "-march=native"], []),
    "AVX2": ([*SANITIZED, *(f"-m{name}" for name in compiler.AVX2)], []),
    "NEON": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
}
TYPES = {"float32": Type.F32, "float16": Type.F16, "int32": Type.I32}


def tensor(values, *, by_head=False):
    if values is None:
        return bytes(16)
    values = np.array(values, order="C", ndmin=4)
    view = values.swapaxes(1, 2) if by_head else values
    numbers = (values.nbytes, TYPES[values.dtype.name], *view.shape[::-1], *view.strides[::-1])
    return struct.pack("10q", *numbers) + values.tobytes()


def attention_node(case):
    caches = (case.keys.astype(np.float16), case.values.astype(np.float16))
    return b"".join(
        [
            struct.pack("i3f", case.threads, case.scale, case.alibi, case.softcap),
            tensor(np.zeros(case.result_shape, np.float32)),
            *(tensor(each, by_head=True) for each in (case.queries, *caches)),
            *map(tensor, (case.mask[:, np.newaxis], case.sinks, case.cells)),
        ]
    )


def matmul_node(case):
    (rows, _, block_size), size = case.matrix.shape, case.matrix.nbytes
    shape, strides = (case.inputs.shape[1], rows, 1, 1), (block_size, size // rows, size, size)
    return b"".join(
        [
            struct.pack("i3f", case.threads, 0, 0, 0),
            tensor(np.zeros(case.result_shape, np.float32)),
            struct.pack("10q", size, case.kind, *shape, *strides) + case.matrix.tobytes(),
            *map(tensor, (case.inputs, None, None, None, None)),
        ]
    )


@pytest.mark.parametrize("build", BUILDS)
def test_each_build_agrees_with_the_reference(tmp_path, build):
    (compile_with, emulator), program = BUILDS[build], tmp_path / "driver"
    kernels = [compiler.FOLDER / name for name in ("attention.c", "matmul.c")]
    inputs = ["-I", compiler.ggml_headers(), "-I", compiler.FOLDER, *kernels, "-pthread", "-lm"]
    driver = Path(__file__).with_name("driver.c")
    subprocess.run([*compile_with, *compiler.FLAGS, driver, *inputs, "-o", program], check=True)

    def solved(case, node):
        output = subprocess.check_output([*emulator, program], input=node(case))
        return np.frombuffer(output, np.float32).reshape(case.result_shape)

    for seed in range(100, 148):
        case = attention_cases.random_case(seed, [Type.F16])
        attention_cases.assert_right(case, solved(case, attention_node))
        if build != "NEON":  # the matrix kernel is for x86
            case = matmul_cases.random_case(seed)
            matmul_cases.assert_right(case, solved(case, matmul_node))
