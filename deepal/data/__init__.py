"""Items and where they come from."""

from deepal.data.arrays import ArraySource, from_arrays, load_arrays
from deepal.data.named import load_digits, load_named
from deepal.data.scanners.load import load_folder, load_table, load_webdataset
from deepal.data.source import Data, Source

__all__ = [
    "ArraySource",
    "Data",
    "Source",
    "from_arrays",
    "load_arrays",
    "load_digits",
    "load_folder",
    "load_named",
    "load_table",
    "load_webdataset",
]
