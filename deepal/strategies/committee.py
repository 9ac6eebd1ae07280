"""The settings that form a committee, which strategies and stream rules share."""

from dataclasses import dataclass
from typing import ClassVar

from numpy.random import Generator

from deepal.config import checks
from deepal.errors import UserError
from deepal.inference import committees
from deepal.inference.committees import Committee, Ensemble
from deepal.models import Network
from deepal.pool import Pool

DEFAULT_MEMBERS = {"none": 1, "dropout": 20, "ensemble": 3}


@dataclass(kw_only=True)
class CommitteeSettings:
    """committee: `dropout` masks of one model, an `ensemble` of separately trained models
    (Lakshminarayanan et al., 2017), or `none`, which turns into dropout if members are asked for.
    bootstrap: each member of an ensemble trains on a resample (Abe and Mamitsuka, 1998).
    """

    group: ClassVar[str] = "strategy"
    committee: str
    members: int | None
    bootstrap: bool

    def __post_init__(self) -> None:
        checks.choice(f"{self.group}.committee", self.committee, DEFAULT_MEMBERS)
        checks.flag(f"{self.group}.bootstrap", self.bootstrap)
        least = 1 if self.committee == "none" else 2
        checks.whole(f"{self.group}.members", self.members, least, optional=True)
        self.size = self.members or DEFAULT_MEMBERS[self.committee]
        if self.bootstrap and self.committee != "ensemble":
            raise UserError(
                f"{self.group}.bootstrap needs {self.group}.committee=ensemble. Add that."
            )

    def require_several(self) -> None:
        if self.size == 1:
            raise UserError(
                f"This {self.group} measures disagreement, so it needs two members or more. "
                f"Set {self.group}.committee to dropout or ensemble."
            )

    def check(self, network: Network) -> None:
        if self.size > 1 and self.committee != "ensemble":
            committees.require_dropout(network, self.group)

    def convene(self, pool: Pool, rng: Generator) -> Committee:
        if self.committee == "ensemble":
            return Ensemble(self._networks(pool, rng))
        return pool.committee(self.size, rng) if self.size > 1 else committees.alone(pool.network)

    def _networks(self, pool: Pool, rng: Generator) -> list[Network]:
        if pool.others:
            return [pool.network, *pool.others]
        if pool.train_another is None or pool.labels is None:
            raise UserError("An ensemble needs its members. Pass deepal.query a list of models.")
        networks = [] if self.bootstrap else [pool.network]
        count = len(pool.labeled)
        while len(networks) < self.size:
            rows = rng.integers(count, size=count) if self.bootstrap else slice(None)
            networks.append(pool.train_another(pool.labeled[rows], pool.labels[rows], rng))
        return networks
