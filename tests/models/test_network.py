import numpy as np
import pytest
import torch
import torch.utils.flop_counter
from torch import nn
from torch.nn import functional

from deepal import UserError
from deepal.inference import committees
from deepal.models import Network


class Functional(nn.Module):
    """Dropout as a function call, the head defined first, and the output in a dict."""

    def __init__(self):
        super().__init__()
        self.head, self.body = nn.Linear(8, 3), nn.Linear(5, 8)

    def forward(self, x):
        return {"logits": self.head(functional.dropout(self.body(x), 0.5, self.training))}


class Residual(nn.Module):
    """Dropout deep inside, and a last step that is not the linear layer."""

    def __init__(self, in_place=False):
        super().__init__()
        self.first, self.norm, self.drop = nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(0.5)
        self.second, self.head, self.in_place = nn.Linear(8, 8), nn.Linear(8, 3), in_place

    def forward(self, x):
        x = self.norm(self.first(x))
        branch = self.second(self.drop(x))
        return 2 * self.head(x.add_(branch) if self.in_place else x + branch)

    def by_hand(self, x, mask):
        x = self.norm(self.first(x))
        return 2 * self.head(x + self.second(x * mask))


X = torch.randn(7, 5, generator=torch.Generator().manual_seed(0))


def committee_of(model, members=4):
    network = Network(model.eval(), X[:1].to(next(model.parameters()).device))
    return committees.mc_dropout(network, members, np.random.default_rng(0))


def test_functional_dropout_before_the_head_is_folded(device):
    model, x = Functional().to(device), X.to(device)
    committee = committee_of(model)
    assert isinstance(committee, committees.FoldedDropout)
    assert set(committee.masks.flatten().tolist()) == {0, 2}
    expected = torch.stack([model.head(model.body(x) * mask) for mask in committee.masks])
    torch.testing.assert_close(committee.logits(x), expected)
    mean = expected.softmax(-1).mean(0)
    torch.testing.assert_close(committee.score(x, "entropy"), -(mean * mean.log()).sum(-1))


@pytest.mark.parametrize("in_place", [False, True])
def test_deep_dropout_gives_one_mask_a_member(in_place, device):
    model, x = Residual(in_place).to(device), X.to(device)
    committee = committee_of(model)
    expected = torch.stack([model.by_hand(x, mask) for mask in committee.masks[0]])
    with torch.no_grad():
        torch.testing.assert_close(committee.logits(x), expected)
        torch.testing.assert_close(committee.logits(x[2:3]), expected[:, 2:3])


@torch.no_grad()
def test_batch_norm_after_a_dropout_is_mapped_over_channels_last_items(device):
    torch.manual_seed(0)
    norm, head = nn.BatchNorm2d(4, eps=0.1), nn.Linear(36, 2)
    for value in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        value.uniform_(0.5, 2)
    model = nn.Sequential(nn.Dropout(0.5), norm, nn.Flatten(), head).to(device).eval()
    x = torch.randn(5, 4, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    committee = committees.mc_dropout(Network(model, x[:1]), 3, np.random.default_rng(0))
    expected = torch.stack([model(x * mask) for mask in committee.masks[0]])
    torch.testing.assert_close(committee.logits(x), expected)
    assert committee.mappable


def test_layers_before_the_first_dropout_run_once():
    model, seen = Residual(), []
    committee = committee_of(model, members=20)
    model.first.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter, torch.no_grad():
        committee.logits(X)
    assert seen == [7]
    assert counter.get_total_flops() == 2 * 7 * (5 * 8 + 20 * (8 * 8 + 8 * 3))


def test_dropout_that_is_not_next_to_the_head_is_not_folded():
    model = nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.5), nn.Tanh(), nn.Linear(8, 3))
    assert isinstance(committee_of(model), committees.DeepDropout)


def test_channel_dropout_masks_whole_channels():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Dropout2d(0.5), nn.Flatten(), nn.Linear(16, 2))
    network = Network(model, torch.zeros(1, 1, 4, 4))
    assert [site.shape for site in network.anatomy.sites] == [(1, 4, 1, 1)]
    committee = committees.mc_dropout(network, 3, np.random.default_rng(0))
    assert committee.logits(torch.randn(5, 1, 4, 4)).shape == (3, 5, 2)


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(1), nn.Identity()])
def test_a_final_softmax_is_not_applied_twice(last):
    head = nn.Linear(5, 3)
    for before in ([], [nn.Tanh()]):
        logits = Network(nn.Sequential(head, *before, last), X[:1]).logits(X)
        expected = nn.Sequential(head, *before)(X)
        torch.testing.assert_close(logits.softmax(1), expected.softmax(1))


def test_features_are_the_heads_input_or_a_named_layers_output():
    model = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 3))
    torch.testing.assert_close(Network(model, X[:1]).features(X), model[:2](X))
    torch.testing.assert_close(Network(model, X[:1], features="0").features(X), model[0](X))
    with pytest.raises(UserError, match="not a layer"):
        Network(model, X[:1], features="trunk")


def test_the_head_stays_in_float32_under_autocast():
    head = nn.Linear(5, 3)
    logits = Network(head, X[:1], autocast=torch.bfloat16).logits(X)
    assert torch.equal(logits, head(X))


def test_an_output_with_two_tables_is_refused():
    class Both(nn.Linear):
        def forward(self, x):
            return x, super().forward(x)

    with pytest.raises(UserError, match="which part holds the logits"):
        Network(Both(5, 3), X[:1])


def test_a_model_that_does_not_fit_the_items_is_explained():
    with pytest.raises(UserError, match=r"fails on items of shape \(5,\)"):
        Network(nn.Linear(4, 3), X[:1])
