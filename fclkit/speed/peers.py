"""Other engines that run a frozen network on a CPU: `pip install 'fclkit[peers]'`."""

import io
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

Engine = Callable[[np.ndarray], np.ndarray]
HINTS = {"float32": "f32", "bfloat16": "bf16"}


def engines(
    model: nn.Module, image: Tensor, precisions: Sequence[str], batches: Sequence[int]
) -> Iterator[tuple[str, str, int, Engine]]:
    """Those that are installed, each after its name, its precision and its size of batch."""
    if not (find_spec("onnx") and (find_spec("onnxruntime") or find_spec("openvino"))):
        return
    file, names = io.BytesIO(), {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):  # the newer exporter takes ten times as long
        torch.onnx.export(model, (image[None],), file, dynamo=False, **names)  # type: ignore[arg-type]
    if find_spec("onnxruntime"):
        engine = _onnx_runtime(file.getvalue())
        yield from (("ONNX Runtime", "float32", batch, engine) for batch in batches)
    if find_spec("openvino"):
        for precision, batch in product(precisions, batches):
            engine = _openvino(file.getvalue(), precision, [batch, *image.shape])
            yield "OpenVINO", precision, batch, engine


def _onnx_runtime(model: bytes) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(model: bytes, precision: str, shape: list[int]) -> Engine:
    # Its converter, which we do not need, reports each import to its makers.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core, threads = openvino.Core(), torch.get_num_threads()
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": HINTS[precision]}
    graph = core.read_model(model)
    graph.reshape(shape)  # a fixed shape is its fastest
    compiled = core.compile_model(graph, "CPU", options)
    return lambda x: compiled(x)[0]
