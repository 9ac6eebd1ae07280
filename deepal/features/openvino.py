"""A trunk compiled by OpenVINO, which is the optional extra `openvino`."""

import logging
import sys
import threading
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from deepal.runtime.launched import cores

log = logging.getLogger(__name__)


def is_installed() -> bool:
    return find_spec("openvino") is not None


def compiled(
    layers: nn.Sequential, example: Tensor, dtype: torch.dtype
) -> Callable[[Tensor], Tensor] | None:
    """A thread-safe function from one item to its features, or None if the conversion fails."""
    # Where this package is absent, OpenVINO takes a stand-in that sends nothing.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    prepare, trunk = layers
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if dtype == torch.bfloat16 else "f32",
        "NUM_STREAMS": cores(),
        "INFERENCE_NUM_THREADS": cores(),
        "ENABLE_CPU_PINNING": False,
    }
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            image = prepare(example).contiguous()
            graph = openvino.convert_model(trunk, example_input=image, input=list(image.shape))
        model = openvino.Core().compile_model(graph, "CPU", settings)
    except Exception as error:  # Tracing and conversion share no error type.
        cause = str(error).strip().partition("\n")[0]
        log.info("OpenVINO cannot convert this model (%s), so torch runs it.", cause)
        return None
    per_thread: Any = threading.local()

    def forward(item: Tensor) -> Tensor:
        if not hasattr(per_thread, "request"):
            per_thread.request = model.create_infer_request()
        per_thread.request.start_async([prepare(item).contiguous().numpy()])
        per_thread.request.wait()
        return torch.from_numpy(per_thread.request.get_output_tensor().data.copy())

    return forward
