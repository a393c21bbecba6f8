// The camera, as a sequence of JPEG frames.

const FRAME_SIDE = 640;
const MIN_FRAME_MILLISECONDS = 60;
const MESSAGES = {
  NotFoundError: "There is no camera. Connect one, or use a photo or a video.",
  NotAllowedError: "The browser has no permission to use the camera. Allow it in the site's settings.",
  NotReadableError: "Another program is using the camera.",
};

export class Camera {
  #video;
  #canvas = new OffscreenCanvas(1, 1);

  constructor(video) {
    this.#video = video;
  }

  get isOn() {
    return Boolean(this.#video.srcObject?.active);
  }

  /** Calls `onFrame` with each frame, and waits for it, so that a slow model skips frames. */
  async start(onFrame, onEnd) {
    const stream = await navigator.mediaDevices.getUserMedia({ video: { width: FRAME_SIDE } }).catch((error) => {
      throw new Error(MESSAGES[error.name] ?? `The camera did not start: ${error.message}`);
    });
    this.stop();
    this.#video.srcObject = stream;
    await this.#video.play();
    this.#sendFrames(stream, onFrame).then(() => onEnd(null), onEnd);
  }

  stop() {
    for (const track of this.#video.srcObject?.getTracks() ?? []) track.stop();
    this.#video.srcObject = null;
  }

  async #sendFrames(stream, onFrame) {
    try {
      while (stream.active) {
        const pause = new Promise((resolve) => setTimeout(resolve, MIN_FRAME_MILLISECONDS));
        if (!document.hidden) await onFrame(await this.#captureFrame(), this.#canvas);
        await pause;
      }
    } finally {
      if (this.#video.srcObject === stream) this.stop();
    }
  }

  #captureFrame() {
    const { videoWidth, videoHeight } = this.#video;
    const scale = Math.min(1, FRAME_SIDE / Math.max(videoWidth, videoHeight));
    const canvas = Object.assign(this.#canvas, { width: scale * videoWidth, height: scale * videoHeight });
    canvas.getContext("2d").drawImage(this.#video, 0, 0, canvas.width, canvas.height);
    return canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 });
  }
}
