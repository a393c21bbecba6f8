from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from matplotlib import cbook
from PIL import Image, ImageOps


def write_video(
    path, frames, rate=10, codec="libx264", rotation=0, mirror=False, aspect_ratio=1, interval=20
):
    """`frames` are RGB arrays. A player turns them anticlockwise by `rotation`, and then mirrors them."""
    with av.open(
        str(path), "w", options={"movflags": "faststart"} if Path(path).suffix == ".mp4" else {}
    ) as container:
        options = (
            {"qmax": "3"} if codec == "mjpeg" else {"crf": "12", "g": str(interval), "sc_threshold": "0"}
        )
        stream = container.add_stream(codec, Fraction(rate), options)
        stream.cctx.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.cctx.sample_aspect_ratio = Fraction(aspect_ratio)
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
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


def create_hand_frame(file, left, side=180):
    """A 16:9 frame with the photo in `file` off its centre."""
    photo = np.asarray(Image.open(file).convert("RGB").resize((side, side)))
    return np.pad(photo, [(90, 270 - side), (left, 640 - side - left), (0, 0)], "edge")


def create_face_frame():
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        return np.asarray(ImageOps.pad(Image.open(file), (640, 360), color="grey"))
