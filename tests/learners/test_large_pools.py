"""The neighbour graph of a sample, with labels that lie outside it. The limits are scaled down."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import deepal
from deepal import Answer, Labeler
from deepal.data import ArraySource
from deepal.inference.geometry import WhitenedPCA
from deepal.learners import graph, propagation, round_trainer
from deepal.learners.examples import Examples
from deepal.learners.graph import Graph
from deepal.models import Network


@pytest.fixture
def built(monkeypatch):
    """The size of each graph that is built."""
    sizes = []
    monkeypatch.setattr(round_trainer, "MOST_UNLABELED", 80)
    for module in (round_trainer, graph):
        monkeypatch.setattr(module, "SMALL_GRAPH", 40)
    monkeypatch.setattr(graph, "Graph", lambda x, n: sizes.append(len(x)) or Graph(x, n))
    return sizes


class Skipping(Labeler):
    """Skips every fourth id."""

    def __init__(self, truth):
        self.truth, self.asked = truth, []

    def submit(self, query):
        self.asked = query.ids.tolist()

    def poll(self):
        return [Answer(id, str(self.truth[id]) if id % 4 else None) for id in self.asked]


@pytest.mark.parametrize("steps", [10, None])
def test_one_graph_serves_every_round_and_a_resume_is_exact(blobs, built, tmp_path, device, steps):
    def run(name, stop=None):
        labeler = Skipping(blobs[1])
        if stop:
            poll = labeler.poll
            labeler.poll = lambda: poll() if labeler.desk.run.round < stop else []
        settings = {"train.steps": steps, "deterministic": True}
        options = {"initial": 10, "batch": 10, "budget": 40, "device": device, "labeler": labeler}
        return deepal.run("linear", blobs, out=tmp_path / name, settings=settings, **options)

    whole = run("whole")
    assert len(whole.history) > 4
    assert built == [80]
    assert run("broken", stop=2).waiting
    resumed = run("broken")
    assert resumed.labels == whole.labels
    assert torch.equal(resumed.model.head.weight, whole.model.head.weight)


def test_labels_outside_the_sample_reach_it_and_the_graph_follows_the_sample(built, device):
    truth = np.arange(300) % 3
    x = (np.random.default_rng(0).normal(size=(300, 6)) + 20 * np.eye(6)[truth]).astype(np.float32)
    source = ArraySource(x)
    network = Network(torch.nn.Linear(6, 3).to(device), source.sample(1))
    guesser = propagation.Propagation(source, network)
    examples = Examples(np.arange(270, 300), truth[270:])
    for sample in (np.arange(90), np.arange(90), np.arange(60, 210)):
        guesser.prepare(examples, sample, np.random.default_rng(0))
        assert guesser.guess(examples).argmax(1).tolist() == truth[sample].tolist()
    assert built == [90, 150]


def test_edges_from_further_items_follow_the_formula(device):
    points, others = np.split(np.random.default_rng(0).normal(size=(50, 3)), [40])
    between, to_nodes = cdist(points, points), cdist(others, points)
    reach = np.sort(between)[:, 5]
    near = ((between <= reach[:, None]) & (between > 0)) * 1.0
    joined = near * (1 + near @ near.T)
    own = (to_nodes <= np.sort(to_nodes)[:, 4:5]) * 1.0
    weights = own * (1 + own @ near.T) * (1 + (to_nodes < reach))
    degrees = weights.sum(1, keepdims=True) * ((joined + joined.T).sum(1) + weights)
    graph = Graph(torch.tensor(points).float().to(device), 5)
    rows, found = graph.edges_from(torch.tensor(others).float().to(device))
    dense = torch.zeros(10, 40).scatter_(1, rows.cpu(), found.cpu())
    np.testing.assert_allclose(dense, weights / np.sqrt(degrees), atol=1e-6)


def test_further_items_are_evened_as_the_first_were(device):
    """One feature is constant, so one axis has no spread to divide by."""
    points = np.random.default_rng(0).normal(size=(50, 4)) * [9, 3, 1, 0] + 5
    features = torch.tensor(points).float().to(device)
    whitened = WhitenedPCA(features, 128, 0.7)
    torch.testing.assert_close(whitened(features[:7]), whitened.points[:7], atol=1e-3, rtol=0)


def test_many_labels_beside_a_small_sample_do_not_make_a_large_graph(built):
    truth = np.arange(300) % 3
    x = (np.random.default_rng(0).normal(size=(300, 6)) + 20 * np.eye(6)[truth]).astype(np.float32)
    source = ArraySource(x)
    guesser = propagation.Propagation(source, Network(torch.nn.Linear(6, 3), source.sample(1)))
    guesser.prepare(Examples(np.arange(2, 300), truth[2:]), np.arange(2), np.random.default_rng(0))
    assert built == [40]
    assert guesser.guess(Examples(np.arange(2, 300), truth[2:])).argmax(1)[:2].tolist() == [0, 1]
