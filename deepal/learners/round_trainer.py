"""Keeps the model's weights in step with the labels in the run folder."""

import json
import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator
from torch import Tensor

from deepal.config.run_config import ModelRecord
from deepal.data import Source
from deepal.inference.chunks import Chunker
from deepal.inference.predictions import chances, predict
from deepal.inference.task import overall
from deepal.learners.examples import Examples, is_digest_of_labels
from deepal.learners.graph import SMALL_GRAPH
from deepal.learners.learner import Learner
from deepal.learners.strangeness import familiarity_of, sample_size
from deepal.models import Classifier, Network
from deepal.models.confidence import Confidence, Familiarity
from deepal.models.tuning import untuned_weights
from deepal.models.weights import under_present_names
from deepal.pool.ready import EmbeddedCandidates
from deepal.records import Ids, Prediction, Purpose, Trust
from deepal.runtime.seeds import derive, draw_seed
from deepal.store.changes import changed_settings
from deepal.store.checkpoints import (
    CONFIDENCE,
    TUNED,
    TUNED_CONFIDENCE,
    as_note,
    confidence_in,
    load_weights,
    save_weights,
    split_tuned,
)
from deepal.store.writer import Store

log = logging.getLogger(__name__)

# The most unlabelled items that semi-supervised training looks at.
MOST_UNLABELED = 20_000
MOST_GUESSES = 20_000_000  # The sample's items times the classes. Several such matrices are held.
LIKELY = 5
MOST_POSITIVE = 0.8


class RoundTrainer:
    """record: the settings that the weights depend on.

    Weights are saved with it and with a digest of the labels. They can always be trained again,
    so any that are missing, damaged or out of date simply are.
    ready: the part of the pool that may be looked at, where not all of it is embedded.
    """

    def __init__(
        self,
        learner: Learner,
        store: Store,
        record: ModelRecord,
        ready: EmbeddedCandidates | None = None,
    ) -> None:
        self.learner, self.store, self.seed, self.ready = learner, store, record.seed, ready
        self.record, self.semi_supervised = record, bool(record.semi_supervised)
        self.trained_on: str | None = None
        self.measures: dict[str, float] = {}
        self.tuned: dict[str, Tensor] = {}  # The whole model, where fine-tuning made it better.
        self.tuned_confidence = Confidence()
        if not isinstance(learner.model, Classifier):
            self._keep_start(store.root / "start.safetensors")
        weights, notes = load_weights(store.weights_file())
        saved = store.model_record(notes)
        is_current = saved and not changed_settings(saved.plain(), record.plain())
        if "labels" in notes and is_current and not store.stale_weights:
            own, tuned = split_tuned(weights)
            if usable := under_present_names(untuned_weights(learner.model) | own, learner.model):
                learner.model.load_state_dict(usable)
                self.trained_on, self.tuned = notes["labels"], tuned
                self.measures = json.loads(notes.get("measures", "{}"))
                device = learner.network.device
                learner.network.confidence = confidence_in(notes, CONFIDENCE).to(device)
                self.tuned_confidence = confidence_in(notes, TUNED_CONFIDENCE).to(device)

    @property
    def trust(self) -> Trust | None:
        """What the last fit learnt to rely on, where it was in closed form."""
        if "trust_coverage" not in self.measures:
            return None
        return Trust(*(self.measures.get(f"trust_{field.name}", 0) for field in fields(Trust)))

    @property
    def has_other_classes(self) -> bool:
        """Whether they have changed since the model was built, which must then be built again."""
        return not self.record.has_classes(self.store.classes, len(self.store.class_list.changes))

    def examples(self, purpose: Purpose = "train") -> Examples:
        labels = self.store.labels_for(purpose)
        targets = self.learner.task.encode(labels.values(), self.store.classes)
        return self._weighed(np.array(list(labels), np.int64), targets)

    def filled_examples(self) -> Examples:
        """The training labels, with the model's guess for each class that was not asked about."""
        examples, unknown, network = self.examples(), self.store.unknown, self.learner.network
        if not (rows := [row for row, id in enumerate(examples.ids.tolist()) if id in unknown]):
            return examples
        ids, labels = examples.ids[rows], examples.labels.copy()
        is_open = [[name in unknown[id] for name in self.store.classes] for id in ids.tolist()]
        guesses = predict(network, self.learner.source, ids, Chunker(network))[0]
        # If a class was only ticked where it shows, the model has not seen what lacks it.
        whole = np.delete(labels, rows, 0)
        is_learnt = whole.sum(0) <= MOST_POSITIVE * len(whole)
        labels[rows] |= guesses * is_open * is_learnt
        return replace(examples, labels=labels)

    def train_round(self, round: int, save_to: Path) -> dict[str, float]:
        """Train on all the labels so far. Returns further columns for metrics.csv.

        round: −1 is the model from before any label, which has only the class names.
        """
        examples, rng = self.examples(), derive(self.seed, max(round, 0), "train")
        seed, self.measures, self.tuned = draw_seed(rng), {}, {}
        if fresh := not (
            self.learner.config.train.warm_start and self.trained_on and self.store.history
        ):
            self.learner.reset(seed)
        network = self.learner.network
        network.confidence = Confidence()
        self.learner.log_folder = self.store.round_folder(max(round, 0))
        if examples or self._starts_unlabelled:
            others = self._unlabeled(round), self._validation(), fresh
            is_whole = ~np.isin(examples.ids, [*self.store.unknown])
            if not is_whole.all() and (is_whole.any() or self.learner.names):
                self.learner.fit(examples.take(is_whole), rng, *others)  # To fill in the rest.
                examples = self.filled_examples()
            self.measures = self.learner.fit(examples, rng, *others)
            network.confidence.familiarity = self.familiarity(network, self.learner.source, round)
        self.trained_on = self._labels_digest()
        self._save(save_to, self._trained_weights(), self.trained_on)
        return self.measures

    def familiarity(
        self, network: Network, source: Source, round: int, below: int | None = None
    ) -> Familiarity | None:
        """With the items that `round` may look at. below: only with those of lower ids."""
        store, rng, size = self.store, derive(self.seed, 0, "familiar"), sample_size(source)
        total, labelled = below or store.items, self.examples().ids
        if self.ready:
            sample = self.ready.ids(round + 1)
        elif store.config.stream:  # It knows no item before that has arrived.
            sample = labelled
        else:
            size = min(size, total, self.learner.config.loop.subset or size)
            sample = self._pool_sample(total, max(size, self._most_unlabeled))
        sample = sample[(sample < total) & ~np.isin(sample, [*store.left_out])][:size]
        real = labelled[labelled < total]
        return familiarity_of(network, source, sample, real, store.pool_groups, rng)

    def save_tuned(self, model: Network | None, measures: dict[str, float]) -> None:
        """Beside the last round's weights, and gone with them. model: if one is kept."""
        assert self.trained_on
        tuned = model.model.state_dict() if model else {}
        self.tuned_confidence = model.confidence if model else Confidence()
        kept = {name: v for name, v in self.measures.items() if not name.startswith("final_")}
        self.tuned, self.measures = tuned, kept | measures
        weights = self.learner.model.state_dict() | {TUNED + name: v for name, v in tuned.items()}
        self._save(self.store.root / "model.safetensors", weights, self.trained_on)

    def start_from_names(self) -> None:
        """Until the first round ends, the model has only the names and the layers, if anything."""
        if self.store.history or self.trained_on:
            return
        if self._starts_unlabelled:
            self.train_round(-1, self.store.root / "model.safetensors")
        else:
            (self.store.root / "model.safetensors").unlink(missing_ok=True)

    def catch_up(self) -> None:
        """Between rounds: train again if the last finished round's weights no longer hold."""
        if self.store.history and self.trained_on != self._labels_digest():
            log.info("The saved model does not match the labels and settings. Training it again.")
            self.train_round(self.store.round - 1, self.store.root / "model.safetensors")

    def weigh_layers(self) -> None:
        """For work that needs only the layers' weights: train, if no saved model has them."""
        if self.record.layer_names and not self.trained_on:
            self.start_from_names()
            self.catch_up()

    def start_over(self) -> None:
        """Train again, and without a warm start, which would remember labels that must go."""
        self.trained_on = None
        self.catch_up()

    def train_another(self, ids: Ids, labels: Ids, rng: Generator) -> Network:
        """A further model, on labels alone. Guesses that all shared would make them agree."""
        twin = self.learner.twin(draw_seed(rng))
        twin.fit(self._weighed(ids, labels), rng, None, self._validation())
        return twin.network

    def train_without(self, held: np.ndarray, rng: Generator) -> Network:
        """As the run's model is trained, but for the `held` rows of the examples."""
        examples, twin = self.filled_examples(), self.learner.twin(draw_seed(rng))
        unlabeled = (
            self._unlabeled(self.store.round - 1) if self.record.learner == "probe" else None
        )
        twin.fit(examples.take(~held), rng, unlabeled, self._validation())
        return twin.network

    def guesses(self, ids: Ids) -> dict[int, tuple[str, float]]:
        """The likeliest label of each item and its probability, or nothing before training."""
        return {id: (guess.label, guess.confidence) for id, guess in self.opinions(ids).items()}

    def opinions(self, ids: Ids) -> dict[int, Prediction]:
        if not (len(ids) and self._can_guess):
            return {}
        network, task, classes = self.learner.network, self.learner.task, self.record.classes
        found: dict[int, Prediction] = {}
        for chunk, said in chances(network, self.learner.source, ids, Chunker(network)):
            guess, confidence = (part.cpu().numpy() for part in said.decided(task))
            for row, id in enumerate(chunk.tolist()):
                if id in self.store.unknown and (earlier := self.store.earlier.get(id)):
                    # Only its new classes are in question.
                    known = [name not in self.store.unknown.get(id, ()) for name in classes]
                    guess[row, known] = task.encode([earlier], classes)[0, known]
                    confidence[row, known] = 1
            labels, sure = task.decode(guess, classes), overall(confidence).tolist()
            places = said.deciding.topk(min(LIKELY, len(classes))).indices
            best, ranks = said.probabilities.gather(1, places).tolist(), places.tolist()
            for row, id in enumerate(chunk.tolist()):
                likely = [*zip((classes[at] for at in ranks[row]), best[row], strict=True)]
                found[id] = Prediction(labels[row], sure[row], likely)
        return found

    @property
    def _can_guess(self) -> bool:
        """A model that has only weighed its layers cannot, though answers may have come since."""
        has_learnt = is_digest_of_labels(self.trained_on) and self.examples()
        return bool(self.trained_on and (self.learner.names or has_learnt))

    @property
    def _starts_unlabelled(self) -> bool:
        return bool(self.learner.names or self.record.layer_names)

    def _trained_weights(self) -> dict[str, Tensor]:
        state, untuned = self.learner.model.state_dict(), untuned_weights(self.learner.model)
        return {name: value for name, value in state.items() if name not in untuned}

    def _validation(self) -> Examples | None:
        return self.examples("validation") if self.learner.config.loop.validation else None

    def _labels_digest(self) -> str:
        held_out = self._validation()
        unknown = f" {len(self.store.unknown)}" if self.store.unknown else ""
        return self.examples().digest() + (held_out.digest() if held_out else "") + unknown

    def _save(self, path: Path, weights: Mapping[str, Tensor], labels: str) -> None:
        notes = {"setup": json.dumps(self.record.plain(), sort_keys=True), "labels": labels}
        notes |= {"measures": json.dumps(self.measures), "answers": str(len(self.store.log.lines))}
        notes[CONFIDENCE] = as_note(self.learner.network.confidence)
        notes |= {TUNED_CONFIDENCE: as_note(self.tuned_confidence)} if self.tuned else {}
        save_weights(path, weights, **notes)

    def _weighed(self, ids: Ids, labels: Ids) -> Examples:
        known = self.store.importance
        weights = np.array([known.get(id, 1.0) for id in ids.tolist()]) if known else None
        return Examples(ids, labels, weights)

    def _unlabeled(self, round: int) -> Ids | None:
        """The same sample of the pool in every round, without what is held out or skipped.

        Its neighbour graph lasts while it stays the same. So items stay in it once they are
        trained on and, where that graph is costly, once they are skipped.
        """
        if not self.semi_supervised:
            return None
        store, most = self.store, self._most_unlabeled
        ids = (
            self.ready.ids(round + 1)[:most] if self.ready else self._pool_sample(store.items, most)
        )
        if round < 0 and (subset := self.learner.config.loop.subset):  # No wait for all of them.
            ids = ids[:subset]
        gone = store.taken - store.labels_for("train").keys()
        if len(ids) > SMALL_GRAPH:
            skipped = store.log.settled - store.log.labels.keys()
            gone -= skipped - store.left_out.keys() - store.held_out.keys()
        return np.setdiff1d(ids[~np.isin(ids, store.reserved)], list(gone))

    @property
    def _most_unlabeled(self) -> int:
        return min(MOST_UNLABELED, MOST_GUESSES // len(self.store.classes))

    def _pool_sample(self, total: int, most: int) -> Ids:
        return derive(self.seed, 0, "unlabeled").choice(total, min(total, most), False)

    def _keep_start(self, path: Path) -> None:
        """A user's model arrives with other weights in each process. The first ones count."""
        weights, notes = load_weights(path)
        model = self.store.config.model.plain()
        same = "model" in notes and not changed_settings(
            {"model": json.loads(notes["model"])}, {"model": model}
        )
        if same and (usable := under_present_names(weights, self.learner.model)):
            self.learner.start = usable
        else:
            save_weights(path, self.learner.start, model=json.dumps(model, sort_keys=True))
