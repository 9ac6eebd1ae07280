"""A module as an ONNX file."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from deepal.runtime import extras

OPSET = 18  # The first whose Resize can antialias.
INPUT = "items"


def require_exporter() -> None:
    for module in ("onnx", "onnxscript"):
        extras.require(module, "onnx", "An ONNX export")


def save_onnx(
    module: nn.Module, sample: Tensor, free: dict[int, Any], path: Path, outputs: Sequence[str]
) -> None:
    """free: the axes of the input that may have any size. outputs: their names.

    Weights of over 1.5 GiB go to a second file, whose name is that of `path` with ".data" added.
    """
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # The exporter warns of much that a user cannot change.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (sample,),
                input_names=[INPUT],
                output_names=[*outputs],
                dynamic_shapes=(free,),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logging.disable(disabled)
    assert program
    _resize_as_torch_does(program.model)
    program.save(path, external_data=False)


def _resize_as_torch_does(model: Any) -> None:
    """torch's antialiasing uses Pillow's cubic, and ignores what lies beyond the edge."""
    from onnxscript import ir

    for node in model.graph:
        if node.op_type == "Resize" and node.attributes.get_int("antialias"):
            node.attributes.add(ir.AttrFloat32("cubic_coeff_a", -0.5))
            node.attributes.add(ir.AttrInt64("exclude_outside", 1))
