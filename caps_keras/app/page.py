"""The Gradio page, and the server that only this machine can reach."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from caps_keras.app.handlers import MAX_UPLOAD_MEGABYTES, MAX_VIDEO_SECONDS, Handlers
from caps_keras.app.recognizer import GUIDE_FRACTION
from caps_keras.inference.segments import Speller

HOST = "127.0.0.1"
CAMERA_SIDE = 360
# Gradio keeps only a stream's newest frame, so a model that is slower than this drops frames.
FRAME_INTERVAL = 0.1
# A small frame is quick for the browser to encode, and still larger than any model's input.
CAMERA_CONSTRAINTS = {"width": {"ideal": 640}, "height": {"ideal": 480}}


def create_page(handlers: Handlers, examples: Sequence[Path]) -> gr.Blocks:
    def process_frame(frame: np.ndarray | None, speller: Speller) -> Any:
        return gr.skip() if frame is None else handlers.process_frame(frame, speller)

    def process_example(event: gr.SelectData) -> str:
        return handlers.process_upload(examples[event.index])

    def clear_text(speller: Speller) -> None:
        speller.text = ""

    with gr.Blocks(title="caps_keras", analytics_enabled=False) as page, gr.Row():
        speller = gr.State(Speller())
        with gr.Column():
            with gr.Tab("Camera"):
                camera = gr.Image(
                    sources=["webcam"],
                    streaming=True,
                    label="Press Record, and fill the dashed box",
                    elem_id="camera",
                    webcam_options=gr.WebcamOptions(constraints=CAMERA_CONSTRAINTS),
                )
                clear_button = gr.Button("Clear the text", visible=handlers.spells)
            with gr.Tab("Image or video"):
                limits = f"Up to {MAX_UPLOAD_MEGABYTES} MB and {MAX_VIDEO_SECONDS // 60} minutes"
                upload = gr.File(label=limits, elem_id="upload")
            gallery = gr.Gallery(
                list(map(str, examples)),
                label="Examples",
                columns=max(1, len(examples)),
                allow_preview=False,
                height=130,
                interactive=False,
                visible=bool(examples),
                elem_id="examples",
            )
        with gr.Column():
            result = gr.HTML(elem_id="result")
        options: dict[str, Any] = {
            "stream_every": FRAME_INTERVAL,
            "concurrency_limit": 4,
            "show_progress": "hidden",
        }
        camera.stream(process_frame, [camera, speller], result, **options)
        upload.upload(lambda file: (handlers.process_upload(file), None), upload, [result, upload])
        gallery.select(process_example, None, result)
        clear_button.click(clear_text, speller)
    return page


def launch_page(page: gr.Blocks, port: int | None, upload_directory: str) -> str:
    """Returns the URL. Each argument that Gradio would take from the environment is explicit."""
    offset = round(CAMERA_SIDE * (GUIDE_FRACTION - 1) / 2)
    _, url, _ = page.launch(
        server_name=HOST,
        server_port=port,
        share=False,
        ssr_mode=False,
        mcp_server=False,
        enable_monitoring=False,
        run_history=False,
        allowed_paths=[upload_directory],
        max_file_size=MAX_UPLOAD_MEGABYTES * 2**20,
        footer_links=[],
        theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=f"#camera {{ --camera-side: {CAMERA_SIDE}px; --guide-offset: {offset}px; }}",
        css_paths=Path(__file__).with_suffix(".css"),
        prevent_thread_lock=True,
        quiet=True,
    )
    return str(url)
