// The operator's preview of the audience's captions, optionally beside the raw model output.
import { CaptionList } from "./caption-list.js";
import { createElement, getElement, setText } from "./dom.js";
import { getSelectedLabel } from "./languages.js";
import { getSetting, saveSetting } from "./settings.js";
import { subscribeToCaptions } from "./subscription.js";

const MAX_SENTENCES = 8;
const content = getElement("sentences");
const rawContent = getElement("raw-sentences");
let unsubscribe;

// Return a paragraph for `output`, highlighted from the first word that revises `previousOutput`.
function createRawParagraph({ id, output }, previousOutput = "") {
  const words = output.split(" ");
  const revisionIndex = previousOutput.split(" ").findIndex((word, index) => word && word !== words[index]);
  const prefixLength = revisionIndex < 0 ? words.length : revisionIndex;
  const paragraph = createElement("p", words.slice(0, prefixLength).map((word) => `${word} `).join(""));
  paragraph.append(createElement("mark", words.slice(prefixLength).join(" ")));
  paragraph.dataset.id = id;
  return paragraph;
}

function renderRawOutput(sentences) {
  const previousOutputs = new Map([...rawContent.children].map((row) => [Number(row.dataset.id), row.textContent]));
  rawContent.replaceChildren(...sentences.map((sentence) => createRawParagraph(sentence, previousOutputs.get(sentence.id))));
}

function renderMetrics(id, scores = {}) {
  const text = "al" in scores ? `flicker ${scores.ne.toFixed(2)} · lag ${scores.al.toFixed(1)} words` : "";
  setText(getElement(id).querySelector(".metrics"), text);
}

function renderPreview(captionList, message) {
  while (content.childElementCount > MAX_SENTENCES) content.firstElementChild.remove();
  const sentences = captionList.sentences.slice(-MAX_SENTENCES);
  renderRawOutput(sentences);
  renderMetrics("raw", message.meter?.raw);
  renderMetrics("steady", message.meter?.steady);
  setText(getElement("source"), sentences.findLast(({ source }) => source)?.source ?? "");
  setText(getElement("preview-error"), "");
}

// The status bar reports network failures and a missing token.
function showRejection(rejection) {
  const isSpecific = rejection && rejection.status !== 401;
  setText(getElement("preview-error"), isSpecific ? `No preview: ${rejection.error}.` : "");
}

function applyCompareSetting() {
  const isComparing = (getElement("compare").checked = getSetting("compare") !== null);
  getElement("raw").hidden = !isComparing;
  getElement("screens").classList.toggle("comparing", isComparing);
}

export function previewSelectedTrack(onFinalSentence) {
  unsubscribe?.();
  const captionList = new CaptionList(content);
  Object.assign(rawContent, { lang: content.lang, dir: content.dir }).replaceChildren();
  const handleMessage = (message) => {
    if (captionList.applyMessage(message).finalizedSentences.length) onFinalSentence();
    renderPreview(captionList, message);
  };
  unsubscribe = subscribeToCaptions({ language: getSelectedLabel(), meter: 1 }, handleMessage, showRejection);
}

export function initPreviewPanel() {
  getElement("compare").onchange = ({ target }) => {
    saveSetting("compare", target.checked ? "" : null);
    applyCompareSetting();
  };
  applyCompareSetting();
}
