"""Writing and editing LiteRT's flatbuffers."""

import io
import zipfile
from collections.abc import Callable, Sequence

import numpy as np

from caps_keras.backend.runtime import Shape, Tensor
from caps_keras.inference.conversion import litert_metadata
from caps_keras.progress import suppress_stderr

MIN_QUANTIZED_WEIGHTS = 16_000


def convert_function(function: Callable[[Tensor], dict[str, Tensor]], shape: Shape, dtype: str) -> bytes:
    """A graph of built-in operators for one input `images` (1, *shape), with the outputs in its signature."""
    import tensorflow as tf

    module, signature = tf.Module(), [tf.TensorSpec((1, *shape), dtype, "images")]
    traced = tf.function(lambda images: function(images), signature, autograph=False).get_concrete_function()
    module.weights = list(traced.variables)
    with suppress_stderr():
        return bytes(tf.lite.TFLiteConverter.from_concrete_functions([traced], module).convert())


def quantize_weights(content: bytes) -> bytes:
    """Small and depthwise kernels stay in float32: they take little space, and cause most of the error."""
    from litert_quantizer import qtyping, quantizer

    file = quantizer.Quantizer(bytearray(content))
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
    return bytes(file.quantize(enable_progress_bar=False, enable_progress_report=False).quantized_model)


def annotate_graph(
    content: bytes, output_names: Sequence[str], entries: dict[str, str], labels: str, is_full_signature: bool
) -> bytes:
    """Order and name the outputs, and add the metadata `entries` and the standard metadata with `labels`.

    Programs for version 0.3.0 expect a signature of one output, and MediaPipe fails unless it has them all.
    """
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    graph, (signature,) = model.subgraphs[0], model.signatureDefs
    outputs = {output.name.decode(): output for output in signature.outputs}
    graph.outputs = [outputs[name].tensorIndex for name in output_names]
    signature.outputs = [outputs[name] for name in output_names[: None if is_full_signature else 1]]
    for index, name in zip(graph.outputs, output_names, strict=True):
        graph.tensors[index].name = name
    buffers = {key: text.encode() for key, text in entries.items()}
    buffers[litert_metadata.KEY] = litert_metadata.encode_metadata(
        graph.tensors[graph.inputs[0]].shape, output_names
    )
    for key, data in buffers.items():
        model.metadata = [*(model.metadata or ()), schema.MetadataT(name=key, buffer=len(model.buffers))]
        model.buffers.append(schema.BufferT(data=np.frombuffer(data, "uint8")))
    # The standard puts the label files in a zip archive after the flatbuffer.
    with zipfile.ZipFile(
        file := io.BytesIO(flatbuffer_utils.convert_object_to_bytearray(model)), "a"
    ) as archive:
        for name in output_names:
            archive.writestr(zipfile.ZipInfo(f"{name}.txt"), f"{name}\n" if name == "is_known" else labels)
    return file.getvalue()
