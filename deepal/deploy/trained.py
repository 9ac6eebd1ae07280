"""A run's latest model, made again from its weights file. The run's data is not needed."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from deepal.config.run_config import ModelConfig, ModelRecord
from deepal.config.secrets import with_secrets
from deepal.data import ArraySource, Data, Source
from deepal.data.decoder import Decoder
from deepal.data.encoded import decoder_of
from deepal.data.framing import Framing
from deepal.errors import UserError
from deepal.features import Encoder
from deepal.learners.examples import is_digest_of_labels
from deepal.models import Classifier, Network
from deepal.models.builtin import on_features
from deepal.models.confidence import Confidence
from deepal.models.configured import build_model, pretrained_digest
from deepal.models.inner_layers import tap_inner_layers
from deepal.models.tuning import limit_tuning, untuned_weights
from deepal.models.users_module import copy_of
from deepal.models.weights import under_present_names
from deepal.runtime.paths import cache_folder
from deepal.store import RunFolder
from deepal.store.checkpoints import (
    CONFIDENCE,
    TUNED_CONFIDENCE,
    confidence_in,
    load_weights,
    split_tuned,
)


@dataclass(frozen=True)
class Frozen:
    """A model whose `head` was trained on the cached features of `published`."""

    published: Classifier
    head: nn.Module
    record: ModelRecord
    cache: Path

    def encoder(self, source: Source, device: torch.device) -> Encoder:
        allowed = self.record.embedding or self.record.train.lightning_precision
        return Encoder(self.published, source, device, allowed)


@dataclass(frozen=True)
class Trained:
    """model: in eval mode on the CPU, from items like `example` [1, ...] to logits.

    framing: how an image of another shape becomes such an item.
    """

    model: nn.Module
    classes: list[str]
    example: torch.Tensor
    framing: Framing
    frozen: Frozen | None
    decoder: Decoder
    multilabel: bool
    confidence: Confidence
    gives_bytes: bool

    def network(self, model: nn.Module, example: torch.Tensor) -> Network:
        """model: the whole one, or the frozen one's head, on the device that it is to run on."""
        network = Network(model, example, multilabel=self.multilabel, gives_bytes=self.gives_bytes)
        network.confidence = self.confidence.to(network.device)
        return network


def load_trained(root: Path, module: nn.Module | None = None) -> Trained:
    """module: the model, if the run got it from a Python program. A copy takes the weights."""
    run = RunFolder(root)
    run.require_trust()
    weights, notes = load_weights(run.weights_file())
    has_learnt = is_digest_of_labels(notes.get("labels")) and run.labels_for("train")
    if not (record := run.model_record(notes)) or not (record.zero_shot or has_learnt):
        raise UserError(
            f"{root} has no trained model yet, or its file is damaged.\n"
            "Label the open query, or repeat the run's command, which trains it."
        )
    if record.model.import_path is None and module is None:
        raise UserError(
            f"The model of {root} is a module from a Python program, which only that program can "
            "build. There, pass on the result that deepal.run returns."
        )

    def blank(shape: list[int], dtype: torch.dtype) -> Data:
        return Data(ArraySource(torch.zeros(1, *shape, dtype=dtype), as_given=True), record.classes)

    data = blank(record.shape, getattr(torch, record.dtype))
    framing, frozen = Framing(record.fit), None
    if record.model.import_path is None and module is not None:
        model = trained = copy_of(module).cpu()
    elif record.layer_widths and not record.model.frozen:
        model = trained = on_features(data, 0.0, record.layer_widths)
    else:
        settings = ModelConfig.checked(with_secrets(record.model.plain(), "model"))
        model = trained = build_model(settings, data, record.size, record.seed)
    if isinstance(model, Classifier):
        model.prepare.refit(record.fit, data.train.dtype)
        framing = model.prepare.framing
    (weights, tuned), method = split_tuned(weights), record.model.own_option("tune", "full")
    needs_published = not tuned if record.model.frozen else method != "full"
    if needs_published and record.pretrained_digest not in (
        None,
        pretrained_digest(model, record.model),
    ):
        raise UserError(
            f"The pretrained weights are not those that {root} was trained on.\n"
            "Restore them, or repeat the run's command with accept_changes=true."
        )
    limit_tuning(model, method, data.train.sample(1))
    if record.model.frozen and record.layer_names:
        assert isinstance(model, Classifier)
        tap_inner_layers(model, data.train.sample(1), record.layer_names)
    if record.model.frozen and not tuned:
        assert isinstance(model, Classifier)
        features = blank([model.head.in_features], torch.float32)
        trained = on_features(features, 0.0, record.layer_widths)
        frozen = Frozen(model, trained, record, cache_folder(run.config.cache))
        model = nn.Sequential(model.prepare, model.trunk, trained)
    if (
        usable := under_present_names(untuned_weights(trained) | (tuned or weights), trained)
    ) is None:
        raise UserError(
            f"The weights of {root} do not fit its model, as the installed libraries build it.\n"
            "Install the versions that trained it, or repeat the run's command to train again."
        )
    trained.load_state_dict(usable)
    return Trained(
        model.eval(),
        record.classes,
        data.train.sample(1),
        framing,
        frozen,
        decoder_of(record.range, record.alpha),
        record.multilabel,
        confidence_in(notes, TUNED_CONFIDENCE if tuned else CONFIDENCE),
        bool(record.bytes),
    )
