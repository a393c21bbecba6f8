"""LiteRT's standard model metadata, which MediaPipe and Android's tools read.

The tables are those of `metadata_schema.fbs`. Its writers come only with MediaPipe, which needs OpenCV.
"""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np

KEY, IDENTIFIER, PARSER_VERSION = "TFLITE_METADATA", b"M001", "1.0.0"
# The values of the schema's unions and enumerations.
FEATURE_PROPERTIES, IMAGE_PROPERTIES, NORMALIZATION_OPTIONS, TENSOR_AXIS_LABELS = 1, 2, 1, 2
COLOR_SPACES = {3: 1, 1: 2}
# Maps a field's index to a byte, a string, a float32 vector, a table, or a list of tables.
type Table = dict[int, Any]


def encode_metadata(input_shape: Sequence[int], output_names: Sequence[str]) -> bytes:
    """For one input, and outputs whose labels are each in `<name>.txt`."""
    features: Table = {0: FEATURE_PROPERTIES, 1: {}}
    images: Table = {0: "images", 3: features}
    if len(input_shape) == 4 and input_shape[-1] in COLOR_SPACES:
        identity = {0: NORMALIZATION_OPTIONS, 1: {0: np.zeros(1, "float32"), 1: np.ones(1, "float32")}}
        images |= {3: {0: IMAGE_PROPERTIES, 1: {0: COLOR_SPACES[input_shape[-1]]}}, 4: [identity]}
    outputs = [
        {0: name, 3: features, 6: [{0: f"{name}.txt", 2: TENSOR_AXIS_LABELS}]} for name in output_names
    ]
    builder = flatbuffers.Builder()
    root = _add_value(builder, {0: "caps_keras", 3: [{2: [images], 3: outputs}], 7: PARSER_VERSION})
    builder.Finish(root, IDENTIFIER)
    return bytes(builder.Output())


def _add_value(builder: Any, value: Table | list[Table] | str | np.ndarray) -> Any:
    """Returns its offset. What a table or a list refers to must be written before it."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [_add_value(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {index: _add_value(builder, x) for index, x in value.items() if not isinstance(x, int)}
    builder.StartObject(max(value, default=-1) + 1)
    for index, field in value.items():
        if index in offsets:
            builder.PrependUOffsetTRelativeSlot(index, offsets[index], 0)
        else:
            builder.PrependInt8Slot(index, field, 0)
    return builder.EndObject()
