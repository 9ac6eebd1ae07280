"""The Triton kernels' machine code, which needs no GPU to build, and what only a GPU can show."""

import re
import subprocess

import pytest
import torch

from deepal.kernels import SCORES, FoldedHead
from deepal.kernels.head import MAX_GPU_CLASSES

triton = pytest.importorskip("triton", reason="Triton is not installed")

from triton.backends.compiler import GPUTarget  # noqa: E402
from triton.compiler import ASTSource, make_backend  # noqa: E402
from triton.runtime.jit import create_function_from_signature  # noqa: E402

from deepal.kernels import cuda  # noqa: E402
from deepal.kernels.cuda.head import FusedHead  # noqa: E402
from deepal.kernels.cuda.launch import plan, plan_per_class  # noqa: E402

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def disassemble(launch, capability, folder):
    """The resource report and SASS of a launch, specialised on its arguments as at run time."""
    kernel, target = launch.kernel, GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options = {"num_warps": launch.warps}
    _, *source = kernel._pack_args(backend, options, *bind(**launch.arguments, **options))
    compiled = triton.compile(ASTSource(kernel, *source), target, options)
    assert compiled.metadata.shared <= 99 << 10  # All that sm_86 and sm_89 give a program.
    (folder / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", folder / "kernel.cubin"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("capability", [80, 90], ids="sm_{}".format)
@pytest.mark.parametrize(
    ("classes", "dtype", "load"),
    [
        (10, torch.float32, "LDG.E.64"),
        (100, torch.float32, "LDG.E.128"),
        (1000, torch.float32, "LDG.E.128"),
        (1000, torch.bfloat16, "LDG.E.128"),
        (1001, torch.float16, "LDG.E.U16"),
        (4096, torch.float64, "LDG.E.128"),
        (8192, torch.float32, "LDG.E.128"),
        (21843, torch.float32, "LDG.E"),
    ],
    ids=str,
)
def test_compiles_to_the_widest_loads_with_no_spills(classes, dtype, load, capability, tmp_path):
    logits = torch.empty(20, 3, classes, dtype=dtype)
    for launch in plan(logits, {name: torch.empty(3) for name in SCORES}):
        code = disassemble(launch, capability, tmp_path)
        assert re.search(r"STACK:0 .*LOCAL:0 ", code)
        assert not re.search(r"\b(LDL|STL)\b", code)
        assert load in code


@pytest.mark.parametrize("capability", [80, 90], ids="sm_{}".format)
@pytest.mark.parametrize("classes", [4, 1000])
def test_the_per_class_kernel_compiles_with_no_spills(classes, capability, tmp_path):
    (launch,) = plan_per_class(torch.empty(20, 3, classes), dict.fromkeys(SCORES, torch.empty(3)))
    assert re.search(r"STACK:0 .*LOCAL:0 ", disassemble(launch, capability, tmp_path))


@pytest.mark.parametrize("capability", [80, 90], ids="sm_{}".format)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("classes", [10, MAX_GPU_CLASSES])
def test_the_fused_head_compiles_to_tensor_cores_and_wide_loads(
    classes, dtype, capability, tmp_path
):
    head = FusedHead(torch.ones(classes, 768), torch.ones(classes))
    outputs = dict.fromkeys(SCORES) | {"margin": torch.empty(3)}
    (launch,) = head.plan(torch.empty(1, 3, 768, dtype=dtype), outputs)
    code = disassemble(launch, capability, tmp_path)
    assert re.search(r"STACK:0 .*LOCAL:0 ", code)
    assert re.search(r"\bHG?MMA\b", code) and re.search(r"LDGSTS\S*\.128", code)


@needs_gpu
@pytest.mark.parametrize("classes", [10, 21843])
def test_offsets_past_two_to_the_31(classes, assert_matches_scipy):
    storage = torch.empty(2**31 + 2**17, dtype=torch.float16, device="cuda")
    logits = storage.as_strided((3, 2, classes), (2**30 + 1, classes, 1)).normal_()
    assert_matches_scipy(cuda.score(logits, SCORES), logits)


@needs_gpu
@pytest.mark.filterwarnings("error:deepal scores on")
@pytest.mark.parametrize("classes", [10, 1000])
def test_a_head_scores_without_a_host_sync(classes):
    weight, masks, features = (torch.rand(n, 64, device="cuda") for n in (classes, 20, 100_000))
    head = FoldedHead(weight, None, masks)
    expected = head.score(features)
    torch.cuda.set_sync_debug_mode("error")
    try:
        scores = head.score(features)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(scores, expected)
