import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import make_video
from videos import write_video

import caps_keras
from caps_keras import InputError, datasets
from caps_keras.datasets.decoding import video
from caps_keras.inference.segments import Speller

pytestmark = pytest.mark.one_backend
# A frame's grey level is twice its index.
RAMP = np.broadcast_to(2 * np.arange(120, dtype="uint8")[:, None, None, None], (120, 18, 32, 3))


def save_animation(path, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, duration=100, lossless=True)
    return path


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.MOV", "a.mkv", "a.webm", "a.avi", "a.mts", "a.gif", "a.webp", "a.png"]
)
def test_each_format_gives_the_same_frames_and_times(tmp_path, name):
    path, codec = tmp_path / name, {"webm": "libvpx-vp9", "avi": "mjpeg"}.get(name[2:], "libx264")
    save_animation(path, RAMP) if path.suffix in video.ANIMATION_SUFFIXES else write_video(
        path, RAMP, codec=codec
    )
    times, frames = zip(*video.read_frames(path, (8, 8), "crop", fps=2), strict=True)
    np.testing.assert_allclose(times, np.arange(24) / 2, atol=1e-3)
    np.testing.assert_allclose(np.mean(frames, (1, 2, 3)), 10 * np.arange(24), atol=2.5)
    assert video.is_video(path) and video.measure_duration(path) == pytest.approx(11.9)
    sought = video.read_frames_at(path, [0.25, 4.5, 11.5], None, "pad")
    np.testing.assert_allclose(np.mean(sought, (1, 2, 3)), [4, 90, 230], atol=2.5)


def test_a_phone_s_rotation_is_applied(tmp_path):
    frame = np.zeros((16, 32, 3), "uint8")
    frame[:8, :8] = 255
    _, upright = next(video.read_frames(write_video(tmp_path / "a.mp4", [frame], rotation=-90), None, "pad"))
    assert upright.shape == (32, 16, 3) and upright[:8, 8:].mean() > 240


def test_a_playlist_or_a_truncated_file_is_an_error(tmp_path):
    content = write_video(tmp_path / "good.mp4", RAMP).read_bytes()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile good.mp4\n")
    (tmp_path / "cut.mp4").write_bytes(content[:900])
    (tmp_path / "empty.mp4").touch()
    for name in ("list.mp4", "cut.mp4", "empty.mp4"):
        with pytest.raises(InputError, match=f"Cannot read the video .*{name}"):
            list(video.read_frames(tmp_path / name, None, "pad"))


def test_predict_gives_frames_or_segments(tmp_path, fashion, run_command):
    trouser, bag = (fashion.images[fashion.labels == label][0].repeat(3, -1) for label in (1, 8))
    write_video(tmp_path / "clip.mp4", [trouser] * 10 + [bag] * 20)
    Image.fromarray(bag).save("still.png")
    rows = caps_keras.predict(model := caps_keras.open_model("sample"), ["clip.mp4", "still.png"], fps=2)
    assert rows.label.tolist() == [fashion.class_names[n] for n in (1, 1, 8, 8, 8, 8, 8)]
    np.testing.assert_allclose(rows.time, [0, 0.5, 1, 1.5, 2, 2.5, np.nan])
    assert "time" not in caps_keras.predict(model, "still.png")
    segments = pd.read_csv(io.StringIO(run_command("predict", "sample", "clip.mp4", "--segments").stdout))
    assert segments[["start", "end"]].to_numpy().tolist() == [[0, 0.9], [1, 2.9]]


def test_videos_in_class_directories_are_groups_of_frames(tmp_path):
    for seed, name in enumerate(["a/1.mp4", "a/2.mp4", "a/3.gif", "a/4.mp4", "b/only.mp4"]):
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (save_animation if path.suffix == ".gif" else write_video)(path, make_video(60, seed))
    Image.fromarray(RAMP[9]).save(tmp_path / "data/a/5.png")
    data = datasets.load(tmp_path / "data", 32)
    assert len(data) == 151 and data.list_image_names()[[1, 120]].tolist() == ["a/1.mp4 at 0.20 s", "a/5.png"]
    assert np.abs(data.images[40] - make_video(60, 1)[20].astype(int)).mean() < 12
    parts = datasets.partition(data).parts
    assert sorted("".join(set(x)) for x in parts[:120].reshape(4, 30)) == [*["train"] * 3, "validation"]
    assert "validation" in parts[121:] and "train" in parts[121:]
    assert datasets.describe_images(data)["count"].sum() == 151
    assert len(datasets.load(tmp_path / "data", 32, fps=1)) == 31


def test_a_sign_is_spelled_once_however_long_it_is_held():
    speller, clock = Speller(), iter(np.arange(1, 100, 0.1))
    signs = [("H", 30), ("X", 4), ("I", 10), (None, 1), ("I", 10), ("nothing", 12), ("I", 12), ("space", 12)]
    for label, frame_count in [*signs, ("A", 12), (None, 5), ("A", 12), ("del", 30)]:
        for _ in range(frame_count):
            speller.add_frame(label, next(clock))
    assert speller.text == "HII A"
