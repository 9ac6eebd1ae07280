"""A run's data in each form that is needed, and the learner that trains on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from deepal.config.run_config import RunConfig
from deepal.data import ArraySource, Data, Source
from deepal.data.arrays import ChannelsFirst
from deepal.data.augment import Augment
from deepal.data.cache import decode_once
from deepal.data.encoded import ImageSource
from deepal.data.joined import Joined
from deepal.data.training_set import TrainingSet
from deepal.data.transfer import keep_on
from deepal.errors import UserError
from deepal.features.backlog import FIRST_SAMPLE, Backlog
from deepal.features.features import Features, embed_all
from deepal.features.posed import PosedFeatures
from deepal.learners.closed_form import ClosedFormLearner
from deepal.learners.learner import Learner
from deepal.learners.lightning import LightningLearner
from deepal.models.builtin import on_features
from deepal.models.classifier import recipe_of
from deepal.models.names import NameVectors
from deepal.models.network import laid_out_for
from deepal.runtime.launched import own_share
from deepal.runtime.paths import cache_folder
from deepal.runtime.team import Team
from deepal.wiring.model_setup import ModelSetup


@dataclass
class RunData:
    """All under the run's ids. Those of any `synthetic` items follow the pool's.

    shown: as a labeler sees it. real, real_test: as the whole model takes them.
    inputs: as the `trained` part of the model takes it. For a frozen trunk, that is the features.
    backlog: what is still to be embedded, if the run does not wait for that.
    posed: the features of the pool in a second pose, where the head may learn from those.
    """

    synthetic: Source | None
    shown: Data
    real: Source
    real_test: Source | None
    inputs: Data
    trained: nn.Module
    backlog: Backlog | None
    posed: Source | None


def prepare_data(
    setup: ModelSetup, data: Data, synthetic: Source | None, gradual: bool, team: Team | None
) -> RunData:
    """gradual: whether rounds may start before the whole pool is embedded."""
    config, model, device = setup.config, setup.model, setup.device
    is_shown_whole = synthetic is None and not (config.stream and config.stream.watch)
    shown = data.through(setup.shown if is_shown_whole else setup.decoded)
    shown = _joined(shown, None if synthetic is None else ChannelsFirst(synthetic))
    data = data.through(setup.decoded)
    if not config.data.augment or config.model.frozen:
        data = data.through(lambda source: laid_out_for(setup.model, source))
    real, late, cache, backlog = data, synthetic, cache_folder(config.cache), None

    whole_pool = config.loop.subset is None and not config.stream
    if encoder := setup.encoder:
        in_order = isinstance(data.train, ImageSource) and data.train.reader.reads_in_order
        data = data.through(lambda source: Features(source, encoder, cache))
        sample = data.train
        gradual &= not (in_order or team or own_share()[1] > 1)
        if gradual and whole_pool and len(sample) > FIRST_SAMPLE:
            backlog = Backlog(data, config.seed)
            sample = ArraySource(backlog.first_features())
        elif whole_pool:
            embed_all(data, team)
        elif config.stream:  # It would embed thousands of items, only to measure them.
            sample = ArraySource(sample.sample(1))
        model = on_features(
            replace(data, train=sample), config.model.option("dropout"), config.layer_widths
        )
        late = None if synthetic is None else Features(synthetic, encoder, cache)
    elif not config.stream:
        data = data.through(lambda source: decode_once(source, cache))
    if whole_pool and not (backlog and backlog.missing):
        data = data.through(lambda source: keep_on(device, source))
    posed = PosedFeatures(real.train, encoder, cache) if encoder and _has_poses(config) else None
    inputs = _joined(data, late)
    return RunData(synthetic, shown, real.train, real.test, inputs, model, backlog, posed)


def make_learner(
    setup: ModelSetup,
    data: RunData,
    names: NameVectors | None,
    team: Team | None,
    trainer: Mapping[str, Any] | None = None,
) -> Learner:
    """trainer: in place of the config's `train.trainer`."""
    config, inputs = setup.config, data.inputs
    wanted = recipe_of(data.trained).augment if config.data.augment is None else config.data.augment
    augment = Augment.choose(wanted, inputs.train.shape, inputs.mirrors)
    kind = ClosedFormLearner if config.learner == "probe" else LightningLearner
    learner = kind(data.trained, inputs.train, config, augment, setup.device, names)
    if isinstance(learner, ClosedFormLearner):
        learner.posed = data.posed
    learner.trainer_arguments = trainer or learner.trainer_arguments
    if isinstance(inputs.training, TrainingSet) and not (
        setup.encoder or data.synthetic is not None
    ):
        learner.training_set = inputs.training
    learner.check()
    if (outputs := learner.network.anatomy.classes) != len(inputs.classes):
        raise UserError(
            f"The model has {outputs} outputs, but the data has {len(inputs.classes)} classes.\n"
            "Give it one output for each class, or name all the classes."
        )
    if team:
        team.learner, learner.team = learner, team
    return learner


def _has_poses(config: RunConfig) -> bool:
    is_allowed = config.data.augment in (None, True, "true", "turn") and not config.data.multilabel
    return is_allowed and bool(config.layer_names) and config.choices.command == "run"


def _joined(data: Data, late: Source | None) -> Data:
    return data if late is None else replace(data, train=Joined(data.train, late))
