"""Labelers that look at the items themselves, and so can answer for synthetic ones too."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from torch import Tensor, nn

from deepal.config.presets import imported
from deepal.data import Source
from deepal.errors import UserError
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import predict
from deepal.inference.task import task_for
from deepal.labelers.base import Labeler, LabelerContext
from deepal.labelers.cells import SKIPS, plain
from deepal.models import Network
from deepal.models.network import evaluating
from deepal.records import Answer, Ids, Query, as_label


class _Automatic(Labeler):
    """Answers at the next poll. It sees each item only once, since an answer may cost money."""

    sees_guesses = False
    _asked: Ids = np.empty(0, np.int64)

    @abstractmethod
    def name(self, source: Source, ids: Ids) -> Iterable[str | None]:
        """Return a class for each of the items, or None to skip it."""

    def submit(self, query: Query) -> None:
        self._asked = query.ids

    def poll(self) -> Iterator[Answer]:
        ids, self._asked = self._asked, self._asked[:0]
        if len(ids):
            for id, name in zip(ids.tolist(), self.name(self.desk.source, ids), strict=True):
                yield Answer(id, name)


class Function(_Automatic):
    """function: from items, as `Source.fetch` gives them, to a class name or number for each.

    None stands for "cannot tell", which skips the item. A string names the function to import.
    With `data.multilabel`, it gives each item a list of names, or a row of 0 and 1.
    """

    def __init__(self, function: Callable[[Tensor], Any] | str | None) -> None:
        try:
            self.function: Any = imported(function) if isinstance(function, str) else function
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"labeler.function is {function}, which cannot be imported ({error}).\n"
                "Give module:name of a function in the current folder or on PYTHONPATH."
            ) from error
        if not callable(self.function):
            raise UserError("labeler=function needs labeler.function=module:name of a function.")

    def name(self, source: Source, ids: Ids) -> Iterator[str | None]:
        answers = self.function(source.fetch(ids).cpu())
        answers = answers.tolist() if hasattr(answers, "tolist") else answers
        if not isinstance(answers, list | tuple) or len(answers) != len(ids):
            raise UserError(
                f"The labelling function was given {len(ids)} items, and must return a list or an "
                "array with a class name, a class number or None for each."
            )
        return map(self._label_of, answers)

    def _label_of(self, answer: Any) -> str | None:
        answer = answer.tolist() if hasattr(answer, "tolist") else answer
        classes = self.desk.run.class_list
        if not (classes.multilabel and isinstance(answer, list | tuple | set)):
            return self._class_of(answer)
        width = len(classes.original or classes.names)
        if all(isinstance(entry, str) for entry in answer):
            return as_label(filter(None, map(self._current_name, answer)))
        if len(answer) != width or not {*answer} <= {0, 1}:
            raise UserError(
                f"The labelling function said {answer}. For each item, return a list of class "
                f"names, or a 0 or a 1 for each of the {width} classes."
            )
        return as_label(
            filter(None, (self._name_of_number(n) for n, has in enumerate(answer) if has))
        )

    def _class_of(self, answer: Any) -> str | None:
        """An integer is the position of a class, unless classes have numbers as their names."""
        classes = self.desk.run.class_list
        if isinstance(answer, Integral):
            answer, names = int(answer), classes.original or classes.names
            if not any(map(str.isdecimal, names)) and 0 <= answer < len(names):
                return self._name_of_number(answer)
        if answer is None or (answer not in classes.names and plain(str(answer)) in SKIPS):
            return None
        now = [*map(self._current_name, classes.of(str(answer)))]
        return None if None in now else classes.label([*map(str, now)])

    def _name_of_number(self, number: int) -> str | None:
        classes = self.desk.run.class_list
        return self._current_name((classes.original or classes.names)[number])

    def _current_name(self, name: str) -> str | None:
        """Follow renames, since the function knows the classes by their original names."""
        classes = self.desk.run.class_list
        return classes.of_data([name])[name]


class Teacher(_Automatic):
    """A trained model answers. view: adapts items to its input. classes: its outputs' names."""

    def __init__(
        self,
        model: nn.Module,
        view: Callable[[Source], Source],
        classes: list[str],
        multilabel: bool = False,
        gives_bytes: bool = True,
    ) -> None:
        self.model, self.view, self.classes, self.multilabel = model, view, classes, multilabel
        self.gives_bytes = gives_bytes
        self._present: Callable[[str], str | None] = str

    def name(self, source: Source, ids: Ids) -> list[str | None]:
        source = self.view(source)
        example, several = source.fetch(ids[:1]), self.multilabel
        network = Network(self.model, example, multilabel=several, gives_bytes=self.gives_bytes)
        if network.anatomy.classes != len(self.classes):
            raise UserError(
                f"The teacher has {network.anatomy.classes} outputs, but the data has "
                f"{len(self.classes)} classes. Give it one output for each class."
            )
        with evaluating(self.model):
            guesses, _ = predict(network, source, ids, Chunker(network))
        return [*map(self._present, task_for(self.multilabel).decode(guesses, self.classes))]

    def attach(self, desk: LabelerContext) -> None:
        super().attach(desk)
        self._present = desk.run.class_list.present
