"""The engines of compare.py that run a frozen model outside TensorFlow, on NumPy arrays."""

import os
import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Call = Callable[..., Any]
CORES = len(os.sched_getaffinity(0))
LARGE_WEIGHT_BYTES = 1 << 20


def onnxruntime_session(model: bytes, names: list[str]) -> Call:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(model)
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))


def openvino_session(model: bytes, names: list[str], **settings: object) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Or the import would report itself.
    import openvino

    core = openvino.Core()
    settings |= {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": CORES}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda *args: list(request.infer(dict(zip(names, args, strict=True)), share_inputs=True).values())


def frozen_graph(function: Any, signature: list[Any]) -> Any:
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    traced = function.get_concrete_function(*signature)
    if any(op.type.startswith(("Assign", "ResourceApply")) for op in traced.graph.get_operations()):
        raise ValueError("an exported model cannot update variables")
    return convert_variables_to_constants_v2(traced, lower_control_flow=False)


def exported_to_litert(function: Any, signature: list[Any], _: Path) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    import tensorflow as tf

    if not all(spec.shape.is_fully_defined() for spec in signature):
        raise ValueError("LiteRT is timed on fixed shapes only")
    model = tf.lite.TFLiteConverter.from_concrete_functions([frozen_graph(function, signature)]).convert()
    interpreter = Interpreter(model_content=model, num_threads=CORES)
    interpreter.allocate_tensors()
    inputs, outputs = (
        [t["index"] for t in ts] for ts in (interpreter.get_input_details(), interpreter.get_output_details())
    )

    def call(*args: Any) -> Any:
        for index, array in zip(inputs, args, strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


def onnx_model(function: Any, signature: list[Any]) -> tuple[bytes, list[str]]:
    os.environ["TF2ONNX_CATCH_ERRORS"] = "false"  # Or the converter copies all weights for each of its passes.
    import onnx
    import tf2onnx

    import tensorflow as tf

    # ONNX has no Erfc and no Log1p. This form of the exact GELU is the one that ONNX Runtime fuses.
    gelu = tf.nn.gelu
    tf.nn.gelu = lambda x, approximate=False: (
        gelu(x, True) if approximate else 0.5 * x * (tf.math.erf(x / 2**0.5) + 1.0)
    )
    tf.math.log1p = lambda x: tf.math.log(1.0 + x)

    frozen = frozen_graph(function, signature)
    graph, names = frozen.graph.as_graph_def(), [t.name for t in frozen.inputs]

    # The converter needs some thirty times the size of the weights in memory, so large ones pass it by as inputs.
    weights = {}
    for node in graph.node:
        if node.op == "Const" and node.attr["value"].ByteSize() > LARGE_WEIGHT_BYTES:
            weights[node.name + ":0"] = tf.make_ndarray(node.attr["value"].tensor)
            node.op = "Placeholder"
            node.attr["shape"].shape.CopyFrom(node.attr["value"].tensor.tensor_shape)
            del node.attr["value"]
    model, _ = tf2onnx.convert.from_graph_def(
        graph, input_names=[*names, *weights], output_names=[t.name for t in frozen.outputs], opset=18
    )
    for argument in [a for a in model.graph.input if a.name in weights]:
        model.graph.input.remove(argument)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights[argument.name], argument.name))
    return model.SerializeToString(), names


def exported_to_onnx(function: Any, signature: list[Any], scratch: Path, open_session: Callable[..., Call]) -> Call:
    """The conversion is slow, so the first engine leaves the model in `scratch` for the others."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    converted = scratch / "onnx"
    if not converted.exists():
        converted.write_bytes(pickle.dumps(onnx_model(function, signature)))
    return open_session(*pickle.loads(converted.read_bytes()))


class XlaliteExport:
    def __init__(self, function: Any, signature: list[Any], scratch: Path) -> None:
        import xlalite

        xlalite.export(function, scratch / "export", signature)
        self.model = xlalite.load(scratch / "export")

    def __call__(self, *arguments: Any) -> Any:
        results = self.model(*arguments)
        return list(results.values()) if isinstance(results, dict) else results


EXPORTS: dict[str, Callable[[Any, list[Any], Path], Call]] = {
    "onnxruntime": partial(exported_to_onnx, open_session=onnxruntime_session),
    "openvino": partial(exported_to_onnx, open_session=partial(openvino_session, INFERENCE_PRECISION_HINT="f32")),
    "openvino_default": partial(exported_to_onnx, open_session=openvino_session),
    "litert": exported_to_litert,
    "xlalite_export": XlaliteExport,
}
