"""The LiteRT and ONNX files of a model."""

import json
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from caps_keras import files
from caps_keras.datasets.decoding.images import Size
from caps_keras.datasets.decoding.pixels import BYTE_RANGE, UNIT_RANGE
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.errors import InputError
from caps_keras.inference.predictor import Predictor

ONNX_OPSET = 17
MIN_QUANTIZED_WEIGHTS = 16_000


def write_export(predictor: Predictor, path: Path, quantize: bool, input_size: Size | None) -> None:
    """The suffix of `path` selects the format."""
    preprocessor, model = predictor.model.preprocessor, _create_stock_copy(predictor.model)
    if not model.has_hand_stage:
        model = prepend_preprocessing(model, preprocessor, input_size)
    elif input_size:
        raise InputError("A hand model's export takes landmarks, so it does not accept `input_size`.")
    else:
        model = keras.Model(landmarks := keras.Input(model.input_shape[1:], name="images"), model(landmarks))
    class_names = predictor.task.class_names
    calibration = predictor.calibration and {
        "temperature": predictor.calibration.temperature,
        "inverse": predictor.model.score_activation,
        "activation": predictor.task.activation,
    }
    facts = {"class_names": class_names, "input_size": model.input_shape[1:3], "calibration": calibration}
    facts |= {"resize": preprocessor.resize, "pixel_range": preprocessor.pixel_range}
    metadata = {key: json.dumps(value) for key, value in facts.items()}
    with files.write_atomically(path) as temporary:
        if path.suffix == ".onnx":
            _write_onnx(model, temporary, metadata)
        else:
            _write_litert(model, temporary)
            if quantize:
                _quantize_litert(temporary)
            _add_litert_metadata(temporary, metadata)
    files.write_text(
        get_labels_file(path), "".join(" ".join(name.splitlines()) + "\n" for name in class_names)
    )


def get_labels_file(exported: Path) -> Path:
    return exported.with_suffix(".labels.txt")


def prepend_preprocessing(
    model: keras.Model, preprocessor: Preprocessor, input_size: Size | None
) -> keras.Model:
    """Takes images of `input_size`: uint8, or float32 raw values if the model has a range of its own."""
    *size, channels = model.input_shape[1:]
    is_raw = preprocessor.pixel_range not in (None, UNIT_RANGE, BYTE_RANGE)
    x = images = keras.Input(
        (*(input_size or size), channels), dtype="float32" if is_raw else "uint8", name="images"
    )
    if is_raw and preprocessor.pixel_range:
        low, high = preprocessor.pixel_range
        x = ops.round(ops.clip((x - low) * (255 / (high - low)), 0, 255))
    if input_size:
        x = ops.cast(x, "float32")
        for axis in (1, 0):
            matrix = preprocessor.create_resize_matrix(input_size, axis)
            x = ops.moveaxis(ops.round(ops.matmul(ops.moveaxis(x, axis + 1, -1), matrix)), -1, axis + 1)
    return keras.Model(images, model(x if x is images else ops.cast(x, "uint8")))


def _create_stock_copy(model: keras.Model) -> keras.Model:
    """A copy in float32 on stock operations, which the runtimes have their own fast forms of."""
    overrides = {"tuned": False, "dtype": "float32", "decoder": None}

    def override_config(config: Any) -> Any:
        if isinstance(config, dict):
            return {key: overrides.get(key, override_config(value)) for key, value in config.items()}
        return list(map(override_config, config)) if isinstance(config, list) else config

    copy = type(model).from_config(override_config(model.get_config()))
    for layer, trained in zip(copy.layers, model.layers, strict=False):  # a decoder comes last
        layer.set_weights(trained.get_weights())
    return copy


def _write_litert(model: keras.Model, path: Path) -> None:
    import tensorflow as tf

    model.export(
        path,
        "litert",
        verbose=False,
        input_signature=[tf.TensorSpec((1, *model.input_shape[1:]), model.input.dtype, "images")],
        target_spec={"supported_ops": [tf.lite.OpsSet.TFLITE_BUILTINS]},
    )


def _quantize_litert(path: Path) -> None:
    """Small and depthwise kernels stay in float32: they take little space, and cause most of the error."""
    from ai_edge_quantizer import qtyping, quantizer

    file = quantizer.Quantizer(bytearray(path.read_bytes()))
    # The runtime cannot multiply by a batch of 8-bit matrices, so it widens those first.
    for operation, widened in {"CONV_2D": False, "FULLY_CONNECTED": False, "BATCH_MATMUL": True}.items():
        config = qtyping.OpQuantizationConfig(
            weight_tensor_config=qtyping.TensorQuantizationConfig(
                num_bits=8, granularity=qtyping.QuantGranularity.CHANNELWISE
            ),
            compute_precision=qtyping.ComputePrecision["FLOAT" if widened else "INTEGER"],
            explicit_dequantize=widened,
            min_weight_elements=MIN_QUANTIZED_WEIGHTS,
        )
        file.update_quantization_recipe(".*", qtyping.TFLOperationName(operation), config)
    path.write_bytes(file.quantize(enable_progress_bar=False, enable_progress_report=False).quantized_model)


def _add_litert_metadata(path: Path, metadata: dict[str, str]) -> None:
    """An entry of the flatbuffer's metadata table for each key, whose buffer has the text."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model_from_bytearray(bytearray(path.read_bytes()))
    for key, text in metadata.items():
        model.metadata = [*(model.metadata or ()), schema.MetadataT(name=key, buffer=len(model.buffers))]
        model.buffers.append(schema.BufferT(data=np.frombuffer(text.encode(), "uint8")))
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _write_onnx(model: keras.Model, path: Path, metadata: dict[str, str]) -> None:
    import onnx
    import tensorflow as tf
    import tf2onnx

    signature = [tf.TensorSpec((None, *model.input_shape[1:]), model.input.dtype, "images")]
    function = tf.function(lambda images: {"scores": model(images, training=False)}, autograph=False)
    graph, _ = tf2onnx.convert.from_function(function, signature, opset=ONNX_OPSET)
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, path)
