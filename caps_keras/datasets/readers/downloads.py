"""Sources that come from the internet. Their libraries are imported only here, when needed."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

from caps_keras.datasets.decoding import cache
from caps_keras.datasets.decoding.images import SizeSelector, select_resize_rule
from caps_keras.datasets.decoding.lazy import Images
from caps_keras.datasets.decoding.preprocessor import Preprocessor
from caps_keras.datasets.record import PARTS, ImageData, ImageHeader
from caps_keras.datasets.splitting.splits import sample_evenly
from caps_keras.errors import InputError


@contextlib.contextmanager
def _translate_download_errors(
    what: str, summarize: Callable[[Exception], str], advice: str = ""
) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the libraries raise many unrelated types
        raise InputError(
            f"Could not get {what}: {summarize(error) or type(error).__name__}\n{advice}"
            "If you have the images, pass their directory or .npz file as the source."
        ) from error


def download_from_kaggle(handle: str) -> Path:
    """The files of a data set. If Kaggle cannot be reached, those of its latest finished download."""
    advice = "For a private data set, set KAGGLE_API_TOKEN to a token from kaggle.com/settings. "
    with _translate_download_errors(f"{handle} from Kaggle", lambda error: str(error).strip(), advice):
        import kagglehub

        try:
            return Path(kagglehub.dataset_download(handle))
        except OSError:  # kagglehub asks the server for the latest version before it checks its cache
            markers = Path(kagglehub.config.get_cache_folder(), "datasets", handle).glob("[0-9]*.complete")
            if not (versions := [int(marker.stem) for marker in markers]):
                raise
            return Path(kagglehub.dataset_download(f"{handle}/versions/{max(versions)}"))


def _get_first_line(error: Exception) -> str:
    """TFDS appends the list of all its data sets to an error."""
    return str(error).strip().partition("\n")[0][:200]


def _import_tensorflow() -> None:
    """TFDS would miss it only after the download. Under another backend it must not reserve the GPUs."""
    import keras
    import tensorflow as tf

    if keras.backend.backend() != "tensorflow":
        with contextlib.suppress(RuntimeError):  # the caller has already initialised TensorFlow's devices
            tf.config.set_visible_devices([], "GPU")


def load_tfds(
    name: str, select_size: SizeSelector, per_class: int | None, resize: str | None = None
) -> ImageData:
    with _translate_download_errors(
        f"{name!r}, which is no file or directory, from TensorFlow Datasets", _get_first_line
    ):
        _import_tensorflow()
        import tensorflow_datasets as tfds

        builder = tfds.builder(name)
        keys = builder.info.supervised_keys or ("image", "label")
        features = dict(builder.info.features.items())
        image, label = (features.get(str(key)) for key in keys[:2])
        if not (isinstance(image, tfds.features.Image) and isinstance(label, tfds.features.ClassLabel)):
            raise InputError(f"{name!r} is not an image classification data set.")
        if image.np_dtype != np.uint8:
            raise InputError(f"The images of {name!r} are not 8-bit. Save them as an .npz file.")
        native_size = None if None in image.shape[:2] else tuple(image.shape[:2])
        if (size := select_size(native_size) or native_size) is None:
            raise InputError(f"The images of {name!r} differ in size. Pass `size` to resize them all.")
        # TFDS's ten retries take minutes to report that there is no network.
        with mock.patch("tensorflow_datasets.core.download.downloader.MAX_RETRIES", 4, create=True):
            builder.download_and_prepare()

    counts = {part: builder.info.splits[part].num_examples for part in PARTS if part in builder.info.splits}
    if not counts:
        raise InputError(f"{name!r} has no train, validation or test split.")
    shape, rule = (*size, image.shape[2] or 3), resize or select_resize_rule([native_size])

    def decode(labels: list[int]) -> Iterator[np.ndarray]:
        for part in counts:
            examples = builder.as_dataset(split=part).map(
                lambda example: (example[keys[0]], example[keys[1]])
            )
            for x, y in examples.batch(1 if None in image.shape else 1024).prefetch(2).as_numpy_iterator():
                labels.extend(y.tolist())
                yield Preprocessor(size, rule, channels=shape[-1]).convert_images(x)[:]

    def write(directory: Path) -> None:
        labels: list[int] = []
        cache.write_images(directory, (sum(counts.values()), *shape), decode(labels))
        np.save(directory / "labels.npy", labels)

    def read(directory: Path) -> tuple[Images, np.ndarray]:
        return cache.open_images(directory), np.load(directory / "labels.npy")

    request = str(builder.data_dir), size, None if size == native_size else rule
    images, labels = cache.open_entry(request, counts, write, read)
    notes = [f"Left out the split {part!r}." for part in builder.info.splits if part not in counts]
    if unlabelled := int((labels < 0).sum()):
        notes.append(f"Left out {unlabelled:,} images whose labels are not public.")
    parts = np.repeat(list(counts), list(counts.values()))
    class_names = tuple(builder.info.features[keys[1]].names)
    data = ImageData(
        images,
        labels,
        parts,
        class_names,
        tuple(notes),
        layout=f"{builder.info.full_name} from TensorFlow Datasets.",
        resize=rule,
        header=ImageHeader(image.shape[0], image.shape[1], shape[-1], 8),
    )
    keep = sample_evenly(labels, per_class)
    keep = keep[labels[keep] >= 0]
    return data if len(keep) == len(data) else data.take(keep)
