// The Teach tab: classes, their recorded examples, training and corrections.

import { createElement, createId, createUrl, getElement, handleErrors, sendRequest } from "./common.js";

export class Teacher {
  #page;
  #recording = null;
  #lastFrame = null;
  #cards = new Map();

  /** `page` has `refresh`, `startCamera` and `selectModel`. */
  constructor(page) {
    this.#page = page;
    getElement("new-class").onsubmit = handleErrors(async (event) => {
      event.preventDefault();
      await sendRequest("POST", "project/class", { name: getElement("class-name").value });
      event.target.reset();
      await page.refresh();
    });
    getElement("train").onclick = handleErrors(() => this.#train());
    for (const name of ["pointerup", "pointercancel", "keyup", "blur"]) {
      addEventListener(name, () => this.#stopRecording());
    }
  }

  async addFrame(frame) {
    this.#lastFrame = frame;
    if (this.#recording) await this.#addExample(this.#recording, frame);
  }

  /** Keeps the elements that exist, since one of them may be held down. */
  render({ classes, directory }, isTaught) {
    const cards = new Map(classes.map(([name]) => [name, this.#cards.get(name) ?? this.#createCard(name)]));
    if ([...cards.keys()].join("/") !== [...this.#cards.keys()].join("/")) {
      getElement("classes").replaceChildren(...cards.values());
      const createCorrection = (name) => {
        const addLastFrame = () => this.#addExample({ name, recording: createId() }, this.#lastFrame);
        return createElement("button", { onclick: handleErrors(addLastFrame) }, name);
      };
      getElement("corrections").replaceChildren("Wrong? Add this frame to:", ...cards.keys().map(createCorrection));
    }
    this.#cards = cards;
    for (const [name, examples] of classes) this.#renderExamples(name, examples);
    getElement("download").hidden = !isTaught;
    getElement("training").textContent ||= `The examples are saved in the directory ${directory}.`;
  }

  #createCard(name) {
    const record = createElement("button", { className: "record" }, "Hold to record");
    const startRecording = handleErrors(async () => {
      this.#recording ??= { name, recording: createId() };
      record.ariaPressed = "true";
      await this.#page.startCamera();
    });
    record.onpointerdown = startRecording;
    record.onkeydown = (event) => [" ", "Enter"].includes(event.key) && !event.repeat && startRecording();
    record.oncontextmenu = (event) => event.preventDefault();
    const remove = createElement("button", { onclick: handleErrors(() => this.#deleteClass(name)) }, "Delete");
    const controls = createElement("div", { className: "row" }, record, remove, createElement("output"));
    return createElement("article", {}, createElement("h2", {}, name), controls, createElement("div", { className: "thumbnails" }));
  }

  #renderExamples(name, examples) {
    const card = this.#cards.get(name);
    const list = card.querySelector(".thumbnails");
    card.querySelector("output").value = `${examples.length} example${examples.length === 1 ? "" : "s"}`;
    for (const button of [...list.children]) if (!examples.includes(button.value)) button.remove();
    for (const example of new Set(examples).difference(new Set([...list.children].map((x) => x.value)))) {
      const image = createElement("img", { loading: "lazy", alt: "", src: createUrl("project/example", { name, example }) });
      const onclick = handleErrors(async () => {
        await sendRequest("DELETE", "project/example", { name, example });
        await this.#page.refresh();
      });
      list.append(createElement("button", { value: example, title: "Delete this example", onclick }, image));
    }
  }

  #stopRecording() {
    this.#recording = null;
    for (const button of document.querySelectorAll(".record")) button.ariaPressed = "false";
  }

  async #addExample(query, frame) {
    await sendRequest("POST", "project/example", query, frame);
    await this.#page.refresh();
  }

  async #deleteClass(name) {
    const examples = [...this.#cards.get(name).querySelector(".thumbnails").children].map((x) => x.value);
    if (examples.length && !confirm(`Delete ${name} and its ${examples.length} examples?`)) return;
    for (const example of examples) await sendRequest("DELETE", "project/example", { name, example });
    await sendRequest("DELETE", "project/example", { name }).finally(() => this.#page.refresh());
  }

  async #train() {
    const [button, status] = [getElement("train"), getElement("training")];
    button.disabled = true;
    status.textContent = "Training…";
    try {
      const { note } = await sendRequest("POST", "project/model", { kind: getElement("kind").value });
      await this.#page.refresh();
      this.#page.selectModel("taught");
      status.textContent = `Trained. Try it on the camera. ${note}`;
    } catch (error) {
      status.textContent = error.message;
    } finally {
      button.disabled = false;
    }
  }
}
