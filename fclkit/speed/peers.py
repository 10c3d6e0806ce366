"""Other engines that run a frozen network on a CPU: `pip install 'fclkit[peers]'`."""

import io
import sys
import warnings
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor, nn

Engine = Callable[[np.ndarray], np.ndarray]


def engines(model: nn.Module, example: Tensor) -> dict[str, Engine]:
    """Those that are installed, in float32 on torch's threads, for inputs like `example`."""
    builders = {"ONNX Runtime": ("onnxruntime", _onnx_runtime), "OpenVINO": ("openvino", _openvino)}
    present = {name: build for name, (module, build) in builders.items() if find_spec(module)}
    if not (present and find_spec("onnx")):
        return {}
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the newer exporter takes ten times as long
        torch.onnx.export(model, (example,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    return {name: build(file.getvalue()) for name, build in present.items()}


def _onnx_runtime(model: bytes) -> Engine:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(model: bytes) -> Engine:
    # Its converter, which we do not need, reports each import to its makers.
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    import openvino

    core = openvino.Core()
    options = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(model), "CPU", options)
    return lambda x: compiled(x)[0]
