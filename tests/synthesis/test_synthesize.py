import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import deepal
from deepal.data import ArraySource
from deepal.store import RunFolder
from deepal.synthesis import spaces
from deepal.synthesis.bisect import bisect, opposite_pairs


@pytest.fixture(autouse=True)
def brief_autoencoder(monkeypatch):
    monkeypatch.setattr(spaces, "STEPS", 150)


def largest(items):
    return items[:, :3].argmax(1)


def synthesize(data, out, settings=None, model="mlp", **options):
    options = {"initial": 9, "batch": 6, "budget": 21, "labeler": largest} | options
    settings = {"train.steps": 30} | (settings or {})
    return deepal.synthesize(model, data, out=out, settings=settings, verbose=False, **options)


def made(out):
    return np.concatenate([np.load(file) for file in sorted(out.glob("rounds/*/made.npy"))])


def test_bisection_finds_where_a_line_meets_a_plane():
    ends = torch.randn(2, 50, 4, generator=torch.Generator().manual_seed(0))
    ends[0, :, 0], ends[1, :, 0] = -ends[0, :, 0].abs(), ends[1, :, 0].abs()
    share = (ends[0, :, :1] / (ends[0, :, :1] - ends[1, :, :1])).expand(-1, 4)
    found = bisect(*ends, lambda x: x[:, 0] > 0)
    torch.testing.assert_close(found, torch.lerp(*ends, share), atol=0.02, rtol=0)


def test_each_item_is_paired_with_its_nearest_of_another_class():
    features, classes = torch.tensor([[0.0], [1], [3], [9]]), torch.tensor([0, 0, 1, 2])
    pairs = opposite_pairs(features, classes, torch.arange(4))
    assert dict(pairs.tolist()) == {0: 2, 1: 2, 2: 1, 3: 2}


@pytest.mark.parametrize("method", ["bisect", "latent"])
def test_made_items_lie_on_the_boundary_and_a_resume_makes_the_same(
    method, blobs, tmp_path, device
):
    exact = {"deterministic": device.type == "cuda"}
    options = {"method": method, "device": device, "settings": exact}
    early = synthesize(blobs, tmp_path / "parts", budget=9, **options).model
    whole = synthesize(blobs, tmp_path / "whole", **options)
    items = torch.from_numpy(made(whole.out))
    top = early(items[:6].to(device)).softmax(1).topk(2).values
    assert (top[:, 0] - top[:, 1]).median() < 0.02
    assert [whole.labels[200 + n] for n in range(12)] == [str(c) for c in largest(items).tolist()]

    synthesize(blobs, tmp_path / "parts", budget=15, **options)
    parts = synthesize(blobs, tmp_path / "parts", **options)
    assert parts.labels == whole.labels and np.array_equal(made(parts.out), items)
    torch.testing.assert_close(parts.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_nearest_asks_about_real_items(blobs, tmp_path, device):
    result = synthesize(
        blobs, tmp_path, {"method.nearest": True}, labeler="simulated", device=device
    )
    assert result.labels == {id: str(blobs[1][id]) for id in result.labels}
    assert len(result.labels) == 21 and not list(tmp_path.glob("rounds/*/made.npy"))


def test_the_autoencoder_learns_large_images_and_loses_no_detail():
    rng = np.random.default_rng(0)
    images = np.repeat(np.repeat(rng.integers(256, size=(40, 1, 2, 2), dtype="u1"), 30, 2), 30, 3)
    space = spaces.LatentSpace(ArraySource(images), torch.device("cpu"), 8, rng)
    with torch.no_grad():
        points = space.encode(torch.from_numpy(images))
        again = space.reconstruct(points[:, :8]).reshape(images.shape).numpy()
        assert np.array_equal(space.decode(points), images)
    assert np.abs(again - images.astype(int)).mean() < np.abs(images - images.mean(0)).mean() / 4


def test_own_modules_get_images_in_their_own_layout_and_agreement_is_measured(tmp_path):
    class Rows(nn.Sequential):
        def forward(self, x):
            x = x @ torch.eye(3)  # Fails unless the channels come last.
            return super().forward(x)

    torch.manual_seed(0)
    teacher, student = (Rows(nn.Flatten(), nn.Linear(60, 2)) for _ in range(2))
    x = torch.randn(150, 5, 4, 3)
    data = x[:100].numpy(), np.arange(100) % 2, x[100:].numpy(), np.arange(50) % 2
    result = synthesize(data, tmp_path, model=student, labeler=teacher)
    said = teacher(torch.from_numpy(made(tmp_path))).argmax(1).tolist()
    assert [int(result.labels[100 + n]) for n in range(12)] == said
    agreed = (teacher(x[100:]).argmax(1) == student(x[100:]).argmax(1)).float().mean()
    assert result.history[-1]["teacher_agreement"] == pytest.approx(agreed.item())


def test_a_labeler_that_can_never_tell_ends_the_run(blobs, tmp_path):
    def only_real(items):
        real = [(blobs[0] == item.numpy()).all(1).any() for item in items]
        return [c if known else None for c, known in zip(largest(items), real, strict=True)]

    result = synthesize(blobs, tmp_path, labeler=only_real)
    assert len(result.labels) == 9
    assert "method.nearest=true" in RunFolder(tmp_path).stopped
    cure = {"method.nearest": True}
    assert (
        len(synthesize(blobs, tmp_path, cure, labeler=only_real, accept_changes=True).labels) == 21
    )


def test_a_person_sees_made_images_and_may_not_be_able_to_tell(cli, photos, tmp_path):
    words = "synthesize", "data=folder", f"data.path={photos}", "model=mlp", "out=run"
    words += "loop.initial=8", "loop.batch=2", "loop.budget=10", "train.steps=30"

    def answer(round, say):
        sheet = tmp_path / f"run/rounds/{round:03d}/query.csv"
        header, *rows = sheet.read_text().splitlines()
        sheet.write_text("\n".join([header, *(row + say(n, row) for n, row in enumerate(rows))]))
        return cli(*words)[1]

    assert '"cannot tell"' in cli(*words)[1]
    answer(0, lambda n, row: row.split("/")[1])
    assert (tmp_path / "run/rounds/001/sheet.html").read_text().count("data:image") == 2
    answer(1, lambda n, row: ("Cannot tell", "red")[n])
    assert "The budget is spent" in answer(2, lambda n, row: "blue")
    log = RunFolder(tmp_path / "run").log
    assert [log.latest[id]["label"] for id in (40, 41, 42)] == [None, "red", "blue"]
    assert cli("export", "run", "--out", "model")[0] == cli("report", "run")[0] == 0
    assert "made-42" in (tmp_path / "model/labels.csv").read_text()
    assert "made-42" in (tmp_path / "run/report.html").read_text()


def test_an_earlier_run_or_a_named_function_answers(cli, blobs_file, tmp_path, device):
    data = "data=arrays", f"data.path={blobs_file}", "train.steps=30", "loop.budget=40"
    data += (f"device={device}",)
    assert cli("run", *data, "strategy=random", "out=teacher")[0] == 0
    status, said, _ = cli("synthesize", *data, "labeler=teacher", "labeler.path=teacher", "out=a")
    assert status == 0 and "teacher" in said
    np.save(tmp_path / "made.npy", made(tmp_path / "a"))
    cli("predict", "teacher", "made.npy", "--out", "said.csv")
    expected = [row.split(",")[1] for row in (tmp_path / "said.csv").read_text().split()[1:]]
    assert list(RunFolder(tmp_path / "a").log.labels.values())[20:] == expected

    (tmp_path / "an_oracle.py").write_text("def first(items):\n    return items[:, 0] > 1\n")
    cli("synthesize", *data, "labeler=function", "labeler.function=an_oracle:first", "out=b")
    expected = [str(int(value > 1)) for value in made(tmp_path / "b")[:, 0]]
    assert list(RunFolder(tmp_path / "b").log.labels.values())[20:] == expected


def test_made_items_that_are_lost_or_renumbered_are_refused(blobs, tmp_path):
    synthesize(blobs, tmp_path)
    with pytest.raises(deepal.UserError, match="cannot change its size"):
        synthesize((blobs[0][:150], blobs[1][:150]), tmp_path, accept_changes=True)
    (tmp_path / "rounds/001/made.npy").unlink()
    with pytest.raises(deepal.UserError, match=r"001.made\.npy is missing"):
        synthesize(blobs, tmp_path)


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("labeler=simulated", "no labels for synthetic items"),
        ("labeler=teacher", "needs labeler.path"),
        ("labeler=function", "needs labeler.function"),
        ("labeler=function labeler.function=no.such", "cannot be imported"),
        ("labeler=function labeler.function=builtins:len out=x", "must return a list"),
        ("method=latent method.latent=0", "whole number"),
    ],
)
def test_mistakes_name_their_cure(cli, words, cure):
    status, _, said = cli("synthesize", *words.split())
    assert status == 2 and cure in said


def test_in_the_regression_example_variance_beats_random():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/regression.py"))
    active, random = (
        np.mean([example["error"](example["learn"](14, way, seed)) for seed in range(5)])
        for way in (True, False)
    )
    assert active < random / 2


def test_a_small_pool_that_is_all_labelled_still_gives_queries(blobs, tmp_path):
    result = synthesize((blobs[0][:9], blobs[1][:9]), tmp_path)
    assert len(result.labels) == 21 and len(made(tmp_path)) == 12


@pytest.mark.parametrize(
    ("classes", "said", "label"),
    [(["1", "2"], 1, "1"), (["a", "b"], 1, "b"), (["a", "b"], "a", "a"), (["0", "1"], True, "1")],
)
def test_a_functions_number_is_a_name_where_classes_are_numbers(
    classes, said, label, blobs, tmp_path
):
    options = {"classes": classes, "budget": 9, "labeler": lambda items: [said] * len(items)}
    assert set(synthesize(blobs[0], tmp_path, **options).labels.values()) == {label}
