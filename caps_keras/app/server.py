"""The page's web application. It answers only this machine's own page."""

import functools
import importlib
import io
import string
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from PIL import Image

from caps_keras import skeleton
from caps_keras.app import uploads
from caps_keras.app.project import Project
from caps_keras.app.recognizer import GUIDE_FRACTION, ImageRecognizer, Recognition, create_recognizer
from caps_keras.datasets.decoding import images
from caps_keras.errors import InputError
from caps_keras.inference.model_files import Model, find_model_file, list_examples
from caps_keras.inference.predictor import Predictor
from caps_keras.inference.segments import Speller, is_alphabet

HOSTS = ["127.0.0.1", "localhost"]
MAX_STREAMS, MAX_FRAME_SIDE, THUMBNAIL_SIDE = 64, 4096, 96
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
type ModelName = Literal["served", "taught"]
_import_lock = threading.Lock()


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > uploads.MAX_UPLOAD_MEGABYTES * 2**20:
            raise InputError(f"The file is above the limit of {uploads.MAX_UPLOAD_MEGABYTES} MB.")
    return bytes(body)


def _decode_frame(body: Annotated[bytes, Depends(_read_body)]) -> Image.Image:
    try:
        with Image.open(io.BytesIO(body), formats=["JPEG"]) as image:
            if max(image.size) <= MAX_FRAME_SIDE:
                return image.convert("RGB")
    except (OSError, Image.DecompressionBombError):
        pass
    raise InputError(f"A frame must be a JPEG image of at most {MAX_FRAME_SIDE} pixels a side.")


Body = Annotated[bytes, Depends(_read_body)]
Frame = Annotated[Image.Image, Depends(_decode_frame)]


def import_teaching() -> Any:
    with _import_lock:
        return importlib.import_module("caps_keras.app.teaching")


def create_app(model: Path, project: Project, known_threshold: float = 1) -> FastAPI:
    """The application for the model file `model`, and for the model that `project` has been taught."""
    app = _create_local_app()

    def open_recognizer(model: Model) -> ImageRecognizer:
        return create_recognizer(Predictor(model, known_threshold, needs_views=True))

    recognizers = {"served": open_recognizer(model)}
    examples, training_lock = list_examples(model), threading.Lock()
    if project.model_file.exists():
        recognizers["taught"] = open_recognizer(project.model_file)

    def get_recognizer(name: str) -> ImageRecognizer:
        if name not in recognizers:
            raise InputError("No model has been taught yet. Press Train.")
        return recognizers[name]

    @functools.lru_cache(MAX_STREAMS)
    def open_stream(
        recognizer: ImageRecognizer, _: str
    ) -> tuple[Callable[[np.ndarray], Recognition], Speller]:
        return recognizer.create_stream(), Speller()

    @app.get("/api/state")
    def get_state() -> dict[str, Any]:
        file = find_model_file(model)
        titles = {"served": file.parent.name if file.stem == "model" else file.stem, "taught": "Your model"}
        return {
            "models": {name: _describe_model(x.predictor, titles[name]) for name, x in recognizers.items()},
            "examples": [file.name for file in examples],
            "project": {
                "directory": project.directory.name,
                "classes": list(project.list_examples().items()),
            },
            "bones": [(start, skeleton.COLOURS[n // 4]) for n, start in enumerate(skeleton.BONE_STARTS)],
            "guide_fraction": GUIDE_FRACTION,
            "limits": (uploads.MAX_UPLOAD_MEGABYTES, uploads.MAX_VIDEO_SECONDS),
        }

    @app.get("/api/examples/{index}")
    def get_example(index: int) -> FileResponse:
        if not 0 <= index < len(examples):
            raise InputError(f"There is no example {index}.")
        return FileResponse(examples[index])

    @app.post("/api/frame")
    def recognize_frame(frame: Frame, stream: str, model: ModelName = "served") -> dict[str, Any]:
        recognize, speller = open_stream(get_recognizer(model), stream)
        recognition = recognize(np.asarray(frame))
        key = speller.add_frame(recognition.label, time.monotonic())
        return recognition.to_json() | {"key": key, "progress": speller.progress}

    @app.post("/api/upload")
    def recognize_upload(body: Body, name: str, model: ModelName = "served") -> dict[str, Any]:
        with uploads.store_upload(body, name) as path:
            return uploads.process_upload(get_recognizer(model), path)

    @app.post("/api/predict")
    def predict_image(
        body: Body, top_k: Annotated[int, Query(ge=1)] = 1, model: ModelName = "served"
    ) -> dict[str, Any]:
        with uploads.store_upload(body, "in the request's body") as path:
            return get_recognizer(model).predict_file(path, top_k)

    @app.post("/api/project/class")
    def add_class(name: str) -> None:
        project.add_class(name)
        # Keras loads while the user records, so that training starts at once.
        threading.Thread(target=import_teaching).start()

    @app.post("/api/project/example")
    def add_example(frame: Frame, name: str, recording: str) -> None:
        project.add_example(name, recording, frame)

    @app.get("/api/project/example")
    def get_thumbnail(name: str, example: str) -> Response:
        pixels = images.read_image(project.get_path(name, example), (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        return Response(file.getvalue(), media_type="image/jpeg")

    @app.delete("/api/project/example")
    def delete_example(name: str, example: str | None = None) -> None:
        project.delete(name, example)

    @app.post("/api/project/model")
    def train_model(kind: Literal["hand", "image"]) -> dict[str, str]:
        with training_lock:
            trained, note = import_teaching().teach_model(project, kind)
            recognizers["taught"] = open_recognizer(trained)
        return {"note": note}

    @app.get("/api/project/model")
    def download_model() -> FileResponse:
        get_recognizer("taught")
        return FileResponse(project.model_file, filename="model.keras")

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _create_local_app() -> FastAPI:
    """It refuses other sites' pages, also those whose names resolve to this machine."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=HOSTS)

    @app.middleware("http")
    async def check_origin(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
        if request.headers.get("origin", own := f"http://{request.headers.get('host')}") != own:
            return JSONResponse({"error": "Only this server's own page may call it."}, 403)
        response = await call_next(request)
        response.headers.update(HEADERS)
        return response

    for kind in (InputError, OSError):
        app.add_exception_handler(kind, lambda _, error: JSONResponse({"error": str(error)}, 400))
    return app


def _describe_model(predictor: Predictor, title: str) -> dict[str, Any]:
    names = predictor.task.class_names
    missing = sorted(set(string.ascii_uppercase) - {name.upper() for name in names})
    return {
        "title": title,
        "classes": names,
        "finds_hands": predictor.model.has_hand_stage,
        "spells": is_alphabet(names),
        "missing_letters": missing if len(missing) < 5 else [],
    }
