import numpy as np
import torch

from deepal.data.augment import Augment


def test_each_image_is_one_of_its_own_shifts_or_mirrored_shifts(device):
    image = np.arange(2 * 5 * 6, dtype=np.uint8).reshape(2, 5, 6)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), mode="edge")
    shifts = [padded[:, y : y + 5, x : x + 6] for y in range(3) for x in range(3)]
    batch = torch.from_numpy(image).expand(500, -1, -1, -1).to(device)
    torch.manual_seed(0)
    for flip, expected in ((False, shifts), (True, shifts + [s[..., ::-1] for s in shifts])):
        found = Augment(shift=1, flip=flip)(batch).cpu().numpy()
        assert {x.tobytes() for x in found} == {x.tobytes() for x in expected}


def test_flips_need_data_that_mirrors_or_an_explicit_wish():
    assert not Augment.choose(True, (3, 32, 32), mirrors=False).flip
    assert Augment.choose(True, (3, 32, 32), mirrors=True).flip
    assert Augment.choose("flip", (3, 32, 32), mirrors=False).flip
    assert Augment.choose(True, (384,), mirrors=True) == Augment()


def test_turning_gives_all_eight_poses_and_no_other_image():
    image = torch.arange(9).view(1, 1, 3, 3)
    poses = {
        tuple(x.rot90(n, (2, 3)).flatten().tolist()) for n in range(4) for x in (image, image.mT)
    }
    torch.manual_seed(0)
    turned = Augment(flip=True, turn=True)(image.expand(200, -1, -1, -1))
    assert {*map(tuple, turned.flatten(1).tolist())} == poses
    assert Augment.choose("turn", (3, 32, 48), False)(torch.zeros(4, 3, 32, 48)).shape[2:] == (
        32,
        48,
    )
