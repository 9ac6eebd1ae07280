"""What goes wrong on GPUs, played on the CPU."""

import pytest
import torch
from torch import nn

import deepal
from deepal.data import ArraySource
from deepal.data.transfer import DeviceResident
from deepal.kernels import dispatch
from deepal.runtime import devices


@pytest.fixture
def card(monkeypatch):
    """Pretends to a GPU of some compute capability, and a torch that is built for 7.5 and up."""
    monkeypatch.undo()

    def insert(*capability):
        answers = {
            "is_available": True,
            "device_count": 1,
            "current_device": 0,
            "get_arch_list": ["sm_75", "sm_90a", "sm_120", "compute_120"],
            "get_device_capability": capability,
            "get_device_name": "Card",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    return insert


def test_a_card_that_torch_has_no_code_for_is_passed_over(card, caplog):
    card(7, 5)
    assert devices.choose_device("auto") == torch.device("cuda:0")
    card(7, 0)
    assert devices.choose_device("auto") == torch.device("cpu")
    assert "cannot run on the Card" in caplog.text
    with pytest.raises(deepal.UserError, match="device=cpu"):
        devices.choose_device("cuda")


@pytest.mark.parametrize(
    "said",
    [
        "Triton Error [CUDA]: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "cusolver error: CUSOLVER_STATUS_ALLOC_FAILED, when calling `cusolverDnCreate(handle)`",
        "CUDA_ERROR_OUT_OF_MEMORY",
    ],
)
def test_a_library_that_runs_out_of_memory_does_not_cost_the_kernel(said, monkeypatch):
    def exhausted():
        raise RuntimeError(said)

    monkeypatch.setattr(dispatch, "_fallen_back", set())
    with pytest.raises(RuntimeError) as raised:
        dispatch.try_fast(exhausted, torch.device("cuda"))
    assert devices.is_out_of_memory(raised.value)
    assert dispatch.try_fast(lambda: "scores", torch.device("cuda")) == "scores"


@pytest.mark.parametrize(
    "said",
    [
        "out of resource: shared memory, Required: 131072, Hardware limit: 101376",
        "CUDA error: an illegal memory access was encountered",
        "CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`",
    ],
)
def test_what_a_smaller_chunk_cannot_cure_is_not_out_of_memory(said):
    assert not devices.is_out_of_memory(RuntimeError(said))


def unrepeatable():
    torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))


def too_large():
    torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("fault", "cure"), [(unrepeatable, "deterministic=false"), (too_large, "lower train.batch")]
)
def test_a_fault_in_training_names_its_cure(fault, cure, blobs, tmp_path):
    class Faulty(nn.Sequential):
        def forward(self, x):
            if self.training:
                fault()
            return super().forward(x)

    with pytest.raises(deepal.UserError, match=cure):
        deepal.run(Faulty(nn.Linear(6, 3)), blobs, out=tmp_path, settings={"deterministic": True})
    assert len((tmp_path / "labels.jsonl").read_text().splitlines()) == 20


def test_items_on_a_device_take_the_ids_that_an_array_takes(blobs, device):
    resident = DeviceResident(ArraySource(blobs[0]), device)
    for ids in ([3, 1], torch.arange(5).numpy()[::-1]):
        assert (resident.fetch(ids).cpu().numpy() == blobs[0][ids]).all()


def test_doubts_are_listed_without_the_gpu_that_a_run_had(cli, blobs_file, tmp_path):
    cli("run", "data=arrays", f"data.path={blobs_file}", "loop.budget=20", "out=run")
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace("device: auto", "device: cuda:7"))
    assert cli("status", "run", "--doubts")[0] == 0
    assert "device: cuda:7" in config.read_text()
