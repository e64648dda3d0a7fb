// The operator's typed lines, pasted texts and replayed ASR logs, with the list of those not yet sent.
import { requestJson } from "./api.js";
import { createElement, createListRenderer, getElement } from "./dom.js";
import { ErrorDisplay } from "./error-display.js";
import { buildStepsFromLine, buildStepsFromLog, buildStepsFromText } from "./playback-steps.js";
import { room } from "./room.js";
import { TextQueue } from "./text-queue.js";

const UPLOAD_TIMEOUT_MILLISECONDS = 180_000;
const MAX_TITLE_LENGTH = 80;
const textInput = getElement("text-input");
const textErrorDisplay = new ErrorDisplay("text-error");
const logErrorDisplay = new ErrorDisplay("log-error");
const playedQueue = new TextQueue(renderQueues, showSendError);
const typedQueue = new TextQueue(renderQueues, (error, item) => {
  showSendError(error);
  textInput.value = `${item.title} ${textInput.value}`.trim();
});
const renderItems = createListRenderer(getElement("queue"), createItemRow);

export const getQueuedItems = () => [...playedQueue.items, ...typedQueue.items];
const truncateTitle = (text) => (text.length > MAX_TITLE_LENGTH ? `${text.slice(0, MAX_TITLE_LENGTH)}…` : text);

function showSendError(error) {
  textErrorDisplay.show(`The text was not sent: ${error.message}`);
}

function createItemRow(item) {
  const row = createElement("li");
  const title = truncateTitle(item.title);
  const withdrawItem = () => {
    for (const queue of [playedQueue, typedQueue]) queue.removeItem(item);
    textInput.focus();
  };
  row.append(
    createElement("span", item.title, { dir: "auto" }),
    createElement("progress", "", { max: item.steps.length, hidden: item.steps.length === 1, ariaLabel: title }),
    createElement("button", "Withdraw", { type: "button", ariaLabel: `Withdraw ${title}`, onclick: withdrawItem }),
  );
  return row;
}

function renderQueues() {
  const items = getQueuedItems();
  renderItems(items);
  for (const [index, progress] of getElement("queue").querySelectorAll("progress").entries()) {
    progress.value = items[index].sentStepCount;
  }
  getElement("queue-section").hidden = !items.length;
}

function sendTypedLine(event) {
  event.preventDefault();
  textErrorDisplay.clear();
  if (textInput.value.trim()) typedQueue.enqueueItem(textInput.value, buildStepsFromLine(textInput.value));
  textInput.value = "";
}

function playPastedText(event) {
  if (textInput.value) return;
  event.preventDefault();
  textErrorDisplay.clear();
  const text = event.clipboardData.getData("text");
  playedQueue.enqueueItem(truncateTitle(text.trim()), buildStepsFromText(text));
}

async function playLog({ target }) {
  const [file] = target.files;
  if (!file) return;
  target.value = "";
  const { updates, warnings } = await requestJson("log", {
    parameters: { name: file.name, format: getElement("format").value },
    body: file,
    timeoutMilliseconds: UPLOAD_TIMEOUT_MILLISECONDS,
  });
  logErrorDisplay.show(warnings.join("\n"));
  playedQueue.enqueueItem(file.name, buildStepsFromLog(updates));
}

export function initTextPanel() {
  getElement("text-form").onsubmit = sendTypedLine;
  textInput.onkeydown = (event) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) sendTypedLine(event);
  };
  textInput.onpaste = playPastedText;
  getElement("log").onchange = logErrorDisplay.wrapRequest("Cannot replay the log", playLog);
  getElement("format").onchange = () => logErrorDisplay.clear();
  room.waitUntil(() => room.state).then(() => {
    getElement("format").append(...room.state.formats.map((name) => createElement("option", name)));
  });
}
