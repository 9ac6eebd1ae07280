"""Information density: uncertain items from dense regions."""

from dataclasses import dataclass

from numpy.random import Generator
from torch import Tensor

from deepal.config import checks
from deepal.inference.geometry import on_sphere, spans, squared_distances
from deepal.kernels import score
from deepal.pool import Pool
from deepal.records import Query
from deepal.strategies.shortlist import FeatureStrategy, highest

REFERENCE_ITEMS = 2000


def density(features: Tensor, reference: Tensor) -> Tensor:
    """[n]: each row's mean similarity, exp(−distance²), to the rows of `reference`."""
    densities = features.new_empty(len(features))
    for part in spans(len(features), len(reference)):
        densities[part] = squared_distances(features[part], reference).neg_().exp_().mean(1)
    return densities


@dataclass(kw_only=True)
class InformationDensity(FeatureStrategy):
    """Margin × density ** beta (Settles and Craven, 2008)."""

    picks_start = True
    beta: float

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("strategy.beta", self.beta)

    def select(self, pool: Pool, k: int, rng: Generator) -> Query:
        ids = self.sample(pool, k, rng)
        features, logits = pool.features_and_logits(ids)
        (features,) = on_sphere(features)
        margin = score(logits, "margin")["margin"] if pool.trained else 1
        return highest(ids, density(features, features[:REFERENCE_ITEMS]) ** self.beta * margin, k)
