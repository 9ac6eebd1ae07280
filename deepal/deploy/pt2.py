"""A module as a `torch.export` program that runs on whichever device it is moved to."""

import io
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

aten = torch.ops.aten


def save_pt2(
    module: nn.Module, sample: Tensor, free: dict[int, Any], path: Path, about: str
) -> None:
    """free: the axes of the input that may have any size. about: the text of model.json."""
    program = torch.export.export(module, (sample,), dynamic_shapes=(free,))
    _make_movable(program)
    # Through memory, since torch's own writer aborts the process on a full disk.
    torch.export.save(program, buffer := io.BytesIO(), extra_files={"model.json": about})
    path.write_bytes(buffer.getbuffer())


def _make_movable(program: ExportedProgram) -> None:
    """Tracing writes "cpu" into the graph, and `Module.to` moves only parameters and buffers."""
    constants = program.graph_signature.inputs_to_lifted_tensor_constants
    for part in program.graph_module.modules():  # A block under no_grad or autocast is a part.
        if isinstance(part, GraphModule):
            _follow_input(part.graph, constants if part is program.graph_module else ())
            part.recompile()


def _follow_input(graph: Graph, constants: Container[str]) -> None:
    """Move `constants`, and tensors made on a named device, to the last input's device."""
    inputs = graph.find_nodes(op="placeholder")
    tensors = [*filter(_is_tensor, inputs)]
    for node in [*graph.nodes] if tensors else ():
        if node.target is aten._assert_tensor_metadata.default:
            graph.erase_node(node)
        elif node.target is aten.to.device:
            node.target, node.args = aten.to.dtype, (node.args[0], *node.args[2:])
        elif node.kwargs.get("device") and node.args and _is_tensor(node.args[0]):
            node.update_kwarg("device", None)  # It then takes the device of its argument.
        elif node.kwargs.get("device") or node.name in constants:
            users = [*node.users]
            with graph.inserting_before((inputs[-1] if node in inputs else node).next):
                replacement = _on_device_of(tensors[-1], node)
            for user in users:
                user.replace_input_with(node, replacement)
            if not node.users:
                graph.erase_node(node)


def _is_tensor(argument: object) -> bool:
    return isinstance(argument, Node) and isinstance(argument.meta.get("val"), Tensor)


def _on_device_of(other: Node, node: Node) -> Node:
    """The value of `node` on the device of `other`."""

    def call(op: Any, *arguments: Any, **options: Any) -> Node:
        made = node.graph.call_function(op, arguments, options)
        made.meta = dict(node.meta)
        return made

    dtype = node.meta["val"].dtype
    if node.target is aten.arange.default and dtype == torch.int64:  # The usual case needs no copy.
        ones = call(aten.new_ones.default, other, [node.args[0]], dtype=dtype)
        return call(aten.sub.Scalar, call(aten.cumsum.default, ones, 0), 1)
    return call(aten.to.other, node, call(aten.new_empty.default, other, [0], dtype=dtype))
