"""What every labeler is."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from deepal.labelers.desk import LabelerContext
from deepal.records import Answer, Query


class Labeler(ABC):
    """Where labels come from. desk: what it may see of the run."""

    desk: LabelerContext
    sees_guesses = True

    def attach(self, desk: LabelerContext) -> None:
        """Called once the run is open, before anything else."""
        self.desk = desk

    @abstractmethod
    def submit(self, query: Query) -> None:
        """Ask for the items of `query`. After a resume, the unanswered are submitted again."""

    @abstractmethod
    def poll(self) -> Iterable[Answer]:
        """The answers so far, without waiting. They may come late, in part, again or never."""

    def instructions(self) -> str:
        """What a person should do while the run waits."""
        return "Run the same command again when more answers are in."


class NullLabeler(Labeler):
    """Stands in for the run's own labeler, where that must neither answer nor ask anyone."""

    def submit(self, query: Query) -> None:
        """The query is in the run folder."""

    def poll(self) -> list[Answer]:
        return []
