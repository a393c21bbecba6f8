"""The LiteRT and ONNX files of a model."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from caps_keras import files
from caps_keras.datasets.decoding.images import Size
from caps_keras.errors import InputError
from caps_keras.inference.conversion import litert
from caps_keras.inference.conversion.graph import ExportGraph
from caps_keras.inference.predictor import Predictor

ONNX_OPSET = 17


def write_export(
    predictor: Predictor, path: Path, format: str, quantize: bool, input_size: Size | None
) -> None:
    """The arguments are those of `caps_keras.export`."""
    if predictor.model.has_hand_stage and input_size:
        raise InputError("A hand model's export takes landmarks, so it does not accept `input_size`.")
    graph, preprocessor = ExportGraph(predictor, input_size), predictor.model.preprocessor
    class_names = predictor.task.class_names
    calibration = predictor.calibration and {
        "temperature": predictor.calibration.temperature,
        "inverse": predictor.model.score_activation,
        "activation": predictor.task.activation,
    }
    facts = {"class_names": class_names, "input_size": graph.shape[:2], "calibration": calibration}
    facts |= {"resize": preprocessor.resize, "pixel_range": preprocessor.pixel_range}
    metadata = {key: json.dumps(x) for key, x in {**facts, "multi_label": predictor.task.multi_label}.items()}
    labels = "".join(" ".join(name.splitlines()) + "\n" for name in class_names)
    if format == "onnx":
        content = _convert_to_onnx(graph, metadata)
    else:
        content = litert.convert_function(graph, graph.shape, graph.dtype)
        content = litert.quantize_weights(content) if quantize else content
        content = litert.annotate_graph(
            content,
            graph.output_names,
            metadata,
            labels.encode(errors="backslashreplace").decode(),
            format == "mediapipe",
        )
    with files.write_atomically(path) as temporary:
        temporary.write_bytes(content)
    files.write_text(get_labels_file(path), labels)


def get_labels_file(exported: Path) -> Path:
    return exported.with_suffix(".labels.txt")


def _convert_to_onnx(graph: ExportGraph, metadata: dict[str, str]) -> bytes:
    import onnx
    import tensorflow as tf
    import tf2onnx

    signature = [tf.TensorSpec((None, *graph.shape), graph.dtype, "images")]
    function = tf.function(lambda images: graph(images), autograph=False)
    model, _ = tf2onnx.convert.from_function(
        function, signature, opset=ONNX_OPSET, custom_op_handlers={"Erfc": (_replace_erfc, [])}
    )
    model.graph.output.sort(key=lambda output: graph.output_names.index(output.name))
    onnx.helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def _replace_erfc(graph: Any, node: Any, name: str, _: Any) -> None:
    """By 1 - Erf. GELU uses it, and ONNX lacks it."""
    one = graph.make_const(f"{name}/one", np.array(1, "float32"))
    node.type = "Sub"
    graph.replace_inputs(node, [one.output[0], graph.make_node("Erf", node.input[:1]).output[0]])
