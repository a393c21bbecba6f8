from fractions import Fraction

import av
import numpy as np
from PIL import Image


def write_video(path, frames, rate=10, codec="libx264", rotation=0):
    """`frames` are RGB arrays. `rotation` is what a phone states for the display, anticlockwise."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(
            codec, Fraction(rate), {"qmax": "3"} if codec == "mjpeg" else {"crf": "12", "g": "20"}
        )
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        for index, frame in enumerate(frames):
            if not index:
                stream.cctx.height, stream.cctx.width, _ = frame.shape
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")))
        container.mux(stream.encode())
    return path


def create_camera_frame(file):
    """A 16:9 frame whose guide box holds the photo in `file`."""
    photo = np.asarray(Image.open(file).convert("RGB").resize((288, 288)))
    return np.pad(photo, [(36, 36), (176, 176), (0, 0)], "edge")
