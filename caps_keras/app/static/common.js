// Requests, and the elements that show a result. Users' text only ever becomes text nodes.

export const getElement = (id) => document.getElementById(id);
export const createId = () => `r${Date.now().toString(36)}${Math.random().toString(36).slice(2, 6)}`;
export const createUrl = (path, query = {}) => `api/${path}?${new URLSearchParams(query)}`;

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export async function sendRequest(method, path, query, body) {
  const response = await fetch(createUrl(path, query), { method, body }).catch(() => {
    throw new Error("The server does not answer. Start caps-keras serve again.");
  });
  const result = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(result?.error ?? `The server answered with status ${response.status}.`);
  return result;
}

export function showError(error) {
  Object.assign(getElement("error"), { textContent: error?.message ?? "", hidden: !error });
}

/** An event handler that runs `action`, and shows its error. */
export const handleErrors = (action) => async (event) => {
  showError(null);
  try {
    await action(event);
  } catch (error) {
    showError(error);
  }
};

export const formatPercent = (score) => `${(100 * score).toFixed(1)}%`;

export function createTable(rows) {
  const createRow = ([name, ...cells]) =>
    createElement("tr", {}, createElement("th", { title: name }, name), ...cells.map((x) => createElement("td", {}, x)));
  return createElement("table", {}, ...rows.map(createRow));
}

export function renderRecognition({ label, has_input, classes, pictures }) {
  const createFigure = ([caption, src]) =>
    createElement("figure", {}, createElement("img", { src, alt: "" }), createElement("figcaption", {}, caption));
  return [
    createElement("p", { className: label ? "label" : "label absent" }, label || (has_input ? "unknown" : "no hand")),
    createTable(classes.map(([name, value]) => [name, createElement("meter", { value }), formatPercent(value)])),
    createElement("div", { className: "row" }, ...Object.entries(pictures).map(createFigure)),
  ];
}

/** `landmarks` are fractions of the canvas's sides. Bone n ends in landmark n + 1. */
export function drawSkeleton(canvas, landmarks, bones) {
  const context = Object.assign(canvas.getContext("2d"), { lineWidth: canvas.width / 130, lineCap: "round" });
  const getPoint = (index) => [landmarks[index][0] * canvas.width, landmarks[index][1] * canvas.height];
  for (const [index, [start, colour]] of bones.entries()) {
    context.strokeStyle = colour;
    context.beginPath();
    context.moveTo(...getPoint(start));
    context.lineTo(...getPoint(index + 1));
    context.stroke();
  }
}
