"""A run's data in each form that is needed, and the fitter that trains on it."""

from dataclasses import dataclass, replace

from torch import nn

from deepal.data import ArraySource, Data, Source
from deepal.data.arrays import ChannelsFirst
from deepal.data.augment import Augment
from deepal.data.cache import decode_once, own_cache
from deepal.data.encoded import ImageSource
from deepal.data.joined import Joined
from deepal.data.transfer import keep_on
from deepal.errors import UserError
from deepal.features import Features, RecentFeatures
from deepal.features.backlog import FIRST_SAMPLE, Backlog
from deepal.features.parts import FeatureParts
from deepal.features.sharing import embed_all, features_of
from deepal.learners import Fitter
from deepal.models import linear
from deepal.models.classifier import recipe_of
from deepal.models.names import NameVectors
from deepal.models.network import laid_out_for
from deepal.runtime.paths import cache_folder
from deepal.runtime.team import Team
from deepal.store.listing import Listing
from deepal.wiring.model_setup import ModelSetup


@dataclass
class RunData:
    """All under the run's ids. late: items whose ids follow the pool's.

    shown: as a labeler sees it. real, real_test: as the whole model takes them.
    inputs: as the `trained` part of the model takes it. For a frozen trunk, that is the features.
    backlog: what is still to be embedded, if the run does not wait for that.
    """

    listing: Listing
    late: Source | None
    shown: Data
    real: Source
    real_test: Source | None
    inputs: Data
    trained: nn.Module
    backlog: Backlog | None


def prepare_data(
    setup: ModelSetup,
    data: Data,
    listing: Listing,
    late: Source | None,
    gradual: bool,
    team: Team | None = None,
) -> RunData:
    """gradual: whether rounds may start before the whole pool is embedded."""
    config, model, device = setup.config, setup.model, setup.device
    late = late_inputs = None if late is None else setup.decoded(late)
    shown = data.through(setup.shown if late is None else setup.decoded)
    shown = _joined(listing.renumber(shown), None if late is None else ChannelsFirst(late))
    data = data.through(setup.decoded)
    if not config.data.augment:
        data = data.through(lambda source: laid_out_for(setup.model, source))
    real, cache, backlog = listing.renumber(data), cache_folder(config.cache), None

    whole_pool = config.loop.subset is None and not config.stream
    if encoder := setup.encoder:
        in_order = isinstance(data.train, ImageSource) and data.train.reader.reads_in_order
        if config.stream:
            data = data.through(lambda source: Features(source, encoder, cache))
        else:
            data = data.through(lambda source: features_of(source, encoder, cache, whole_pool))
        sample = data.train
        gradual &= not (in_order or FeatureParts in (type(data.train), type(data.test)))
        if gradual and whole_pool and len(sample) > FIRST_SAMPLE:
            backlog = Backlog(data, listing.positions, config.seed)
            sample = ArraySource(backlog.first_features())
        elif whole_pool:
            embed_all(data, team)
        elif config.stream:  # It would embed thousands of items, only to measure them.
            sample = ArraySource(sample.sample(1))
        model = linear(replace(data, train=sample), None, config.model.option("dropout"), False)
        late_inputs = None if late is None else RecentFeatures(late, encoder)
    elif not config.stream:
        data = data.through(lambda source: decode_once(source, own_cache(cache)))
    if whole_pool and not (backlog and backlog.missing):
        data = data.through(lambda source: keep_on(device, source))
    inputs = _joined(listing.renumber(data), late_inputs)
    return RunData(listing, late, shown, real.train, real.test, inputs, model, backlog)


def make_fitter(setup: ModelSetup, data: RunData, names: NameVectors | None = None) -> Fitter:
    config, inputs = setup.config, data.inputs
    wanted = recipe_of(data.trained).augment if config.data.augment is None else config.data.augment
    augment = Augment.choose(wanted, inputs.train.shape, inputs.mirrors)
    fitter = Fitter(data.trained, inputs.train, config, augment, setup.device, names)
    if (outputs := fitter.network.anatomy.classes) != len(inputs.classes):
        raise UserError(
            f"The model has {outputs} outputs, but the data has {len(inputs.classes)} classes.\n"
            "Give it one output for each class, or name all the classes."
        )
    return fitter


def _joined(data: Data, late: Source | None) -> Data:
    return data if late is None else replace(data, train=Joined(data.train, late))
