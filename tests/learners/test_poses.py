"""Labelled images train the head in a second pose too, where the labels bear that out."""

import numpy as np
import pytest
import torch
from PIL import Image

import deepal
from deepal.features.posed import posed
from deepal.learners.poses import _left_out_errors, poses_help


def test_left_out_errors_are_those_of_refitting_without_each_image():
    x, targets = torch.randn(2, 9, 5), torch.randn(9, 3)
    found = _left_out_errors(x, targets, 0.5)
    for image in range(9):
        rest = torch.arange(9) != image
        rows = x[:, rest].flatten(0, 1)
        dual = torch.linalg.solve(
            rows @ rows.T + 0.1 + 0.5 * torch.eye(16), targets[rest].repeat(2, 1)
        )
        error = targets[image] - (rows @ x[0, image] + 0.1) @ dual
        torch.testing.assert_close(found[image], error, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("keeps_class", [True, False])
def test_poses_help_unless_they_change_the_class(keeps_class):
    torch.manual_seed(0)
    centres, y = torch.randn(4, 60), torch.arange(40) % 4
    upright = (centres[y] + 3 * torch.randn(40, 60)) / 24
    other = (centres[y if keeps_class else (y + 1) % 4] + 3 * torch.randn(40, 60)) / 24
    assert poses_help(upright, other, torch.eye(4)[y] - 0.25).any() == keeps_class


def test_two_classes_that_a_pose_swaps_go_without():
    found = []
    for seed in range(10):
        torch.manual_seed(seed)
        centres, y = torch.randn(10, 200), torch.arange(100) % 10
        swapped = torch.where((y >= 8) & (torch.rand(100) < 4 / 7), 17 - y, y)
        upright, other = ((centres[of] + 4 * torch.randn(100, 200)) / 58 for of in (y, swapped))
        found.append(poses_help(upright, other, torch.eye(10)[y] - 0.1).float())
    used = torch.stack(found).mean(0)
    assert used[8:].mean() < 0.25 and used[:8].mean() > 0.5


@pytest.mark.parametrize(("width", "count"), [(4, 7), (5, 3)])
def test_every_other_pose_occurs_and_never_the_upright_one(width, count):
    image = torch.arange(4 * width).view(1, 4, width)
    found = set()
    for corner in range(100, 107):
        image[0, 0, 0] = corner
        found.add(tuple(posed(image).clamp(max=100).flatten().tolist()))
    assert len(found) == count and tuple(image.clamp(max=100).flatten().tolist()) not in found


def test_arrows_are_not_turned_and_each_pose_is_embedded_once(vit, tmp_path, embedded):
    rng = np.random.default_rng(0)
    for split, count in (("train", 40), ("test", 10)):
        for turns, name in enumerate(("up", "left", "down", "right")):
            (folder := tmp_path / "arrows" / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 60, (32, 32, 3), np.uint8)
                pixels[:12, 10:22] += 180
                Image.fromarray(np.rot90(pixels, turns)).save(folder / f"{number}.png")

    def run(out, **settings):
        settings |= {"model.name": "vit", "model.pretrained": vit, "model.frozen": True}
        given = {"budget": 40, "out": tmp_path / out, "settings": settings}
        return deepal.run("hf", tmp_path / "arrows", **given).history

    upright = run("upright", **{"data.augment": False})
    before, rounds = len(embedded), run("posed")
    assert "trust_poses" not in upright[-1] and [row["trust_poses"] for row in rounds] == [0, 0]
    assert [row["ece"] for row in rounds] == [row["ece"] for row in upright]
    run("again")
    assert len(embedded) - before == 40
