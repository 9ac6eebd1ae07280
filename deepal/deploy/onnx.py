"""A module as an ONNX file."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from deepal.runtime import extras

OPSET = 18  # The first whose Resize can antialias.
INPUT, OUTPUT = "items", "probabilities"


def require_exporter() -> None:
    for module in ("onnx", "onnxscript"):
        extras.require(module, "onnx", "An ONNX export")


def save_onnx(module: nn.Module, sample: Tensor, free: dict[int, Any], path: Path) -> None:
    """free: the axes of the input that may have any size.

    Weights of over 1.5 GiB go to a second file, whose name is that of `path` with ".data" added.
    """
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (sample,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=(free,),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
    assert program
    _resize_as_torch_does(program.model)
    program.save(path, external_data=False)


def _resize_as_torch_does(model: Any) -> None:
    """Its antialiasing has Pillow's cubic, and gives no weight to what lies beyond the edge."""
    from onnxscript import ir

    for node in model.graph:
        if node.op_type == "Resize" and node.attributes.get_int("antialias"):
            node.attributes.add(ir.AttrFloat32("cubic_coeff_a", -0.5))
            node.attributes.add(ir.AttrInt64("exclude_outside", 1))
