"""Label a camera's frames with a LiteRT export. It runs on a Raspberry Pi.

    pip install ai-edge-litert numpy pillow av
    python camera_loop.py model.tflite /dev/video0

The second argument can also be a video file. For a Pi's camera module, pipe
`rpicam-vid -t 0 --codec mjpeg -o -` into this program, and pass `pipe:`.
"""

import json
import os
import sys
from pathlib import Path

import av
import numpy as np
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.schema_py_generated import ModelT
from PIL import Image, ImageOps

model_file, camera = sys.argv[1:]
model = ModelT.InitFromPackedBuf(Path(model_file).read_bytes())
entries = {entry.name.decode(): bytes(model.buffers[entry.buffer].data) for entry in model.metadata}
names, rule, multi_label = (json.loads(entries[key]) for key in ("class_names", "resize", "multi_label"))
resize = {"pad": ImageOps.pad, "crop": ImageOps.fit, "stretch": Image.Image.resize}[rule]

interpreter = Interpreter(model_file, num_threads=os.cpu_count())
interpreter.allocate_tensors()
(images,) = interpreter.get_input_details()
_, height, width, channels = images["shape"]

previous_text = None
for frame in av.open(camera).decode(video=0):
    image = resize(frame.to_image(), (width, height), Image.BILINEAR).convert("RGB" if channels == 3 else "L")
    interpreter.set_tensor(images["index"], np.asarray(image).reshape(images["shape"]))
    interpreter.invoke()
    outputs = {x["name"]: interpreter.get_tensor(x["index"])[0] for x in interpreter.get_output_details()}
    probabilities = outputs["probabilities"]
    indices = np.flatnonzero(probabilities >= 0.5) if multi_label else [probabilities.argmax()]
    text = " + ".join(names[index] for index in indices) if outputs.get("is_known", True) else "unknown"
    if text != previous_text:
        print(previous_text := text, flush=True)
