// The page's state, its tabs, spelling and uploads.

import { Camera } from "./camera.js";
import {
  createElement, createId, createTable, drawSkeleton, formatPercent, getElement, handleErrors, renderRecognition,
  sendRequest, showError,
} from "./common.js";
import { Teacher } from "./teach.js";

const camera = new Camera(getElement("video"));
const teacher = new Teacher({ refresh, startCamera, selectModel });
const [text, overlay, modelMenu] = ["text", "overlay", "model"].map(getElement);
let state;
// The server keeps a tracked hand and a held sign for each id.
let stream = createId();

const getTab = () => document.body.dataset.tab;
const getModelName = () => (getTab() === "teach" ? "taught" : modelMenu.value);

async function refresh() {
  state = await sendRequest("GET", "state");
  for (const [name, { title }] of Object.entries(state.models).slice(modelMenu.length)) modelMenu.add(new Option(title, name));
  modelMenu.hidden = modelMenu.length < 2;
  teacher.render(state.project, "taught" in state.models);
  renderHeader();
}

function renderHeader() {
  const model = state.models[getModelName()];
  const { spells, finds_hands } = model ?? {};
  const subject = finds_hands ? "Show a hand anywhere in the picture" : "Fill the dashed box";
  const [heading, instruction] = {
    camera: [spells ? "Spell with signs" : "Label a live camera", spells ? `${subject}, and hold a sign to type it.` : `${subject}.`],
    upload: ["Read a photo or a video", "Choose a file, or one of the examples."],
    teach: ["Teach your own signs", "Add classes, hold a button to record each while you move a little, and press Train."],
  }[getTab()];
  const missing = model?.missing_letters.length ? ` It lacks ${model.missing_letters.join(" and ")}.` : "";
  getElement("heading").textContent = heading;
  getElement("instruction").textContent = instruction;
  getElement("about").textContent = model ? `${model.title} knows: ${model.classes.join(", ")}.${missing}` : "";
  getElement("spelling").hidden = !spells;
  getElement("corrections").hidden = !(model && camera.isOn);
  getElement("toggle-camera").textContent = camera.isOn ? "Stop the camera" : "Start the camera";
  for (const button of document.querySelectorAll("nav button")) button.ariaPressed = button.dataset.tab === getTab();
}

function selectModel(name) {
  modelMenu.value = name;
  resetStream();
}

function resetStream() {
  stream = createId();
  overlay.getContext("2d").reset();
  getElement("progress").value = 0;
  for (const tab of ["camera", "teach"]) getElement(`live-${tab}`).replaceChildren();
  renderHeader();
}

async function startCamera() {
  if (camera.isOn) return;
  await camera.start(processFrame, (error) => {
    if (error) showError(error);
    resetStream();
  });
  resetStream();
}

async function processFrame(frame, { width, height }) {
  const [id, tab, model] = [stream, getTab(), getModelName()];
  if (tab === "teach") await teacher.addFrame(frame);
  if (!(model in state.models) || getElement("train").disabled) return;
  const result = await sendRequest("POST", "frame", { stream: id, model }, frame);
  if (id !== stream || !camera.isOn) return;
  Object.assign(overlay, { width, height });
  if (result.landmarks) drawSkeleton(overlay, result.landmarks, state.bones);
  if (!state.models[model].finds_hands) drawGuide();
  getElement(`live-${tab}`).replaceChildren(...renderRecognition(result).slice(0, tab === "teach" ? 2 : 3));
  if (tab === "camera" && state.models[model].spells) {
    getElement("progress").value = result.progress;
    if (result.key) typeKey(result.key);
  }
}

function drawGuide() {
  const side = state.guide_fraction * Math.min(overlay.width, overlay.height);
  const context = Object.assign(overlay.getContext("2d"), { strokeStyle: "#ffd400", lineWidth: 3 });
  context.setLineDash([10, 8]);
  context.strokeRect((overlay.width - side) / 2, (overlay.height - side) / 2, side, side);
}

/** Inserts `key` at the cursor, or deletes before it for "\b". */
function typeKey(key) {
  const { selectionStart: start, selectionEnd: end } = text;
  const previous = [...text.value.slice(0, start)].at(-1) ?? "";
  if (key === "\b") text.setRangeText("", start === end ? start - previous.length : start, end, "end");
  else text.setRangeText(key, start, end, "end");
}

/** Each file gets its own card at once, so that a result never stands for another file. */
async function processUpload(name, file) {
  const [title, megabytes] = [createElement("h2", {}, name), state.limits[0]];
  const card = createElement("article", {}, title, "Reading…");
  getElement("uploads").prepend(card);
  try {
    if (file.size > megabytes * 2 ** 20) throw new Error(`The file is above the limit of ${megabytes} MB.`);
    const result = await sendRequest("POST", "upload", { name, model: modelMenu.value }, file);
    card.replaceChildren(title, ...(result.segments ? renderVideo(result) : await renderPhoto(result)));
  } catch (error) {
    card.replaceChildren(title, createElement("p", { className: "error" }, error.message));
  }
}

async function renderPhoto(result) {
  const image = createElement("img", { src: result.preview, alt: "" });
  await image.decode();
  const canvas = createElement("canvas", { width: image.naturalWidth, height: image.naturalHeight });
  if (result.landmarks) drawSkeleton(canvas, result.landmarks, state.bones);
  return [createElement("div", { className: "preview" }, image, canvas), ...renderRecognition(result)];
}

function renderVideo({ segments, text }) {
  const formatRow = ([label, start, end, score]) =>
    [label || "unknown", `${start.toFixed(1)} to ${end.toFixed(1)} s`, score === null ? "" : formatPercent(score)];
  return [text === null ? "" : createElement("p", { className: "label" }, text), createTable(segments.map(formatRow))];
}

function addHandlers() {
  for (const button of document.querySelectorAll("nav button")) {
    button.onclick = () => {
      document.body.dataset.tab = button.dataset.tab;
      if (getTab() === "upload") camera.stop();
      showError(null);
      resetStream();
    };
  }
  modelMenu.onchange = resetStream;
  getElement("toggle-camera").onclick = handleErrors(() => (camera.isOn ? camera.stop() : startCamera()));
  getElement("space").onclick = () => typeKey(" ");
  getElement("backspace").onclick = () => typeKey("\b");
  getElement("clear").onclick = () => (text.value = "");
  getElement("copy").onclick = handleErrors(() => navigator.clipboard.writeText(text.value));
  getElement("file").onchange = ({ target }) => {
    for (const file of target.files) processUpload(file.name, file);
    target.value = "";
  };
  getElement("limits").textContent = `Up to ${state.limits[0]} MB and ${state.limits[1] / 60} minutes:`;
  for (const [index, name] of state.examples.entries()) {
    const src = `api/examples/${index}`;
    const onclick = handleErrors(async () => processUpload(name, await (await fetch(src)).blob()));
    getElement("examples").append(createElement("button", { onclick }, createElement("img", { src, alt: name })));
  }
}

await handleErrors(refresh)();
addHandlers();
