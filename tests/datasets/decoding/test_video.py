import io

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scenes import make_video
from videos import write_video

import caps_keras
from caps_keras import InputError, datasets
from caps_keras.datasets.decoding import video
from caps_keras.inference.segments import Speller, apply_keys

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
    assert video.is_video(path) and max(video.list_frame_times(path)) == pytest.approx(11.9)
    sought = video.read_frames_at(path, [0.25, 4.5, 11.5], None, "pad")
    np.testing.assert_allclose(np.mean(sought, (1, 2, 3)), [4, 90, 230], atol=2.5)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_each_display_matrix_is_applied(tmp_path, rotation, mirror):
    frame = np.zeros((16, 32, 3), "uint8")
    frame[:8, :8] = 255
    path = write_video(tmp_path / "a.mp4", [frame], rotation=rotation, mirror=mirror)
    expected = np.rot90(frame, rotation // 90)[:, :: -1 if mirror else 1]
    assert np.abs(next(video.read_frames(path, None, "pad"))[1] - expected.astype(int)).mean() < 3


@pytest.mark.parametrize("name", ["a.mp4", "a.mts"])
def test_wide_pixels_are_shown_wide(tmp_path, name):
    path = write_video(tmp_path / name, np.full((3, 36, 48, 3), 255, "uint8"), aspect_ratio="4/3")
    assert next(video.read_frames(path, None, "pad"))[1].shape == (36, 64, 3)
    assert (next(video.read_frames(path, (16, 16), "pad"))[1].min((1, 2)) > 200).sum() == 9


def test_seeking_finds_the_frame_between_distant_keyframes(tmp_path):
    path = write_video(tmp_path / "a.mts", RAMP, interval=70)
    frames = [video.read_frames_at(path, [time], None, "pad")[0] for time in (4, 6.5, 7.5, 11.5)]
    np.testing.assert_allclose(np.mean(frames, (1, 2, 3)), [80, 130, 150, 230], atol=2.5)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_was_cut_short_gives_its_rows_and_an_error(tmp_path, run_command, name):
    path = write_video(tmp_path / name, make_video(100), codec="mjpeg" if name == "a.avi" else "libx264")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    result = run_command("predict", "sample", path, fails=True)
    assert 20 < result.stdout.count("\n") < 70 and name in result.stderr and "cut short" in result.stderr
    with pytest.raises(InputError, match="cut short"):
        video.list_frame_times(path)


def test_a_file_without_frames_names_the_cause(tmp_path):
    for name in ("a.wav", "b.mov"):
        with av.open(str(tmp_path / name), "w") as container:
            stream = container.add_stream("pcm_s16le", 8000, layout="mono")
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "int16"), "s16", "mono")
            frame.sample_rate = 8000
            container.mux(stream.encode(frame))
    for name in ("c.mp4", "d.jpg"):
        (tmp_path / name).touch()
    model = caps_keras.open_model("sample")
    for name, cause in {"a.wav": "sound", "b.mov": "only sound", "c.mp4": "empty", "d.jpg": "empty"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            caps_keras.predict(model, tmp_path / name)


def test_a_rate_above_the_video_s_own_repeats_no_frame(tmp_path):
    (tmp_path / "a").mkdir()
    write_video(tmp_path / "a/1.mp4", RAMP)
    assert len(datasets.stream(tmp_path, 8, min_classes=1, fps=200)) == len(RAMP)
    with pytest.raises(InputError, match="`fps` must be a number from 0 to 240"):
        datasets.stream(tmp_path, fps=1000)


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
    speller, keys, clock = Speller(), [], iter(np.arange(1, 100, 0.1))
    signs = [("H", 30), ("X", 4), ("I", 10), (None, 1), ("I", 10), ("nothing", 12), ("I", 12), ("space", 12)]
    for label, frame_count in [*signs, ("A", 12), (None, 5), ("A", 12), ("del", 30)]:
        for _ in range(frame_count):
            keys.append(speller.add_frame(label, next(clock)))
    assert apply_keys(keys) == "HII A"
