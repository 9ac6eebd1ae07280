"""The items at a path, in the form that a trained model takes."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from posixpath import dirname

import torch

from deepal.config.run_config import DataConfig
from deepal.data import ArraySource, Source, storage
from deepal.data.arrays import FILES, read_arrays, with_keys
from deepal.data.downloads import on_this_disk
from deepal.data.embedded import NOTE, read_embedded
from deepal.data.encoded import ImageSource
from deepal.data.reader import Reader
from deepal.data.scanners.columns import Named
from deepal.data.scanners.folder import scan_folder
from deepal.data.scanners.kinds import files_in, indexed_kind
from deepal.data.scanners.scan import Scan
from deepal.data.scanners.shards import scan_shards
from deepal.data.scanners.table_files import NoSuchColumn
from deepal.data.scanners.tables import scan_tables
from deepal.data.source import View
from deepal.deploy.trained import Trained
from deepal.errors import UserError
from deepal.models.layer_mix import takes_inner_layers
from deepal.models.network import laid_out_for
from deepal.records import Ids
from deepal.runtime.paths import cache_folder
from deepal.store import RunFolder

log = logging.getLogger(__name__)

ARRAY_NAMES = ("x", "x_test", "x_train")


def items_at(place: str, trained: Trained, run: RunFolder) -> Source:
    """An image, a folder of images, tables, shards, or the rows of an array file."""
    if holds_arrays(place):
        return rows_at(arrays_at(place, run), trained, run)[0]
    if not (storage.is_url(place) or Path(place).exists() or indexed_kind(place)):
        raise UserError(f"{place} does not exist. Give images, a table, shards, or an .npy file.")
    if Path(place).is_file() and not indexed_kind(place):
        return images_of(Reader.of_files(Path(place).parent, [Path(place).name]), trained)
    scan = scan_at(place, run, labelled=False)
    for remark in (remark for remark in scan.remarks if remark.startswith("Passed over")):
        log.info(remark)
    return images_of(scan.reader(scan.distinct()), trained)


def scan_at(place: str, run: RunFolder, labelled: bool = True) -> Scan:
    classes, cache = run.class_list.ever, cache_folder(run.config.cache)
    own = run.config.data
    match indexed_kind(place):
        case "table":
            scan = _scan_tables(place, classes, cache, own)
        case "webdataset":
            member = own.option("image_column") if run.config.choices.data == "webdataset" else None
            scan = scan_shards(place, classes, cache, Named(member, group=own.group or None))
        case _:
            label = own.option("label_column") if run.config.choices.data == "folder" else None
            named = Named(label=label if labelled else "false", group=own.group or None)
            scan = scan_folder(place, classes, cache, named)
    scan.require_images()
    scan.first_label = own.first_label
    return scan


def _scan_tables(place: str, classes: list[str], cache: Path, own: DataConfig) -> Scan:
    """Use the columns of the run's own table, if this one has them."""
    image, label = (own.option(f"{name}_column") for name in ("image", "label"))
    group = own.group or None
    is_beside = own.path and {own.path, dirname(own.path)} & {place, dirname(place)}
    folder = own.option("images") if is_beside else None
    for images, labels in ((image, label or None), (image, None), (None, None)):
        with suppress(NoSuchColumn):
            return scan_tables(place, classes, cache, Named(images, labels, group), folder)
    return scan_tables(
        place, classes, cache, Named(None, "false", group), folder
    )  # None is clearly labels.


def as_taken(source: Source, trained: Trained) -> Source:
    """A run's own items, in the form that its model takes."""
    if isinstance(source, ImageSource):
        return images_of(source.reader, trained)
    whole = source.with_inner_layers() if takes_inner_layers(trained.model) else source
    return laid_out_for(trained.model, whole)


def holds_arrays(place: str) -> bool:
    names = [f"{name}.npy" for name in ARRAY_NAMES]
    return Path(place).suffix in (".npy", ".npz") or bool(files_in(place, names))


def arrays_at(place: str, run: RunFolder) -> Path:
    return on_this_disk(place, run.config.cache, (*FILES, "x.npy", "y.npy"))


def rows_at(path: Path, trained: Trained, run: RunFolder) -> tuple[Source, str]:
    """Of several arrays, the first that is called x, x_test or x_train; and its name."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Give an .npy or .npz file.")
    embedded = read_embedded(path if path.is_dir() else path.parent)
    known = run.item_table.encoder if embedded.folder else None
    if known and known != embedded.encoder:
        raise UserError(
            f"The features in {path} are of another encoder, size or fit than those of {run.root}. "
            f"Embed the images as the {NOTE} beside the run's own says."
        )
    if path.is_dir():
        path = next(file for name in ARRAY_NAMES if (file := path / f"{name}.npy").exists())
    arrays = read_arrays(path, ARRAY_NAMES)
    names = list(arrays) if len(arrays) == 1 else [name for name in ARRAY_NAMES if name in arrays]
    if not names or not arrays[names[0]].size or arrays[names[0]].dtype.kind not in "buif":
        raise UserError(f"{path} holds no items. Save them as one array of numbers, called x.")
    rows = with_keys(ArraySource(arrays[names[0]]), embedded, names[0])
    source, example = as_taken(rows, trained), trained.example
    bytes_alike = (source.dtype == torch.uint8) == (example.dtype == torch.uint8)
    if source.shape != example.shape[1:] or not bytes_alike:
        raise UserError(
            f"{path} holds {source.dtype} items of shape {source.shape}, but the model takes "
            f"{example.dtype} of shape {tuple(example.shape[1:])}. Prepare them as for training."
            + " That is with the inner layers, which deepal embed writes beside x_*.npy."
            * takes_inner_layers(trained.model)
        )
    return source, names[0]


def images_of(reader: Reader, trained: Trained) -> Source:
    example = trained.example
    if example.dtype != torch.uint8 or example.ndim != 4 or example.shape[1] not in (1, 3):
        raise UserError(
            f"The model was trained on arrays of {example.dtype} with shape "
            f"{tuple(example.shape[1:])}, not on image files. Give an .npy file of such rows. If "
            "`deepal embed` made the run's own, embed these images in the same way."
        )
    _, channels, height, width = example.shape
    files = ImageSource(reader, (width, height), trained.framing, trained.decoder)
    return _Grey(files) if channels == 1 else files


class _Grey(View):
    def fetch(self, ids: Ids) -> torch.Tensor:
        luma = torch.tensor([0.299, 0.587, 0.114])[:, None, None]
        return (self.base.fetch(ids) * luma).sum(1, keepdim=True).round().byte()

    def take(self, positions: Ids, keys: Sequence[str] | None = None) -> Source:
        return _Grey(self.base.take(positions, keys))
