// Adds and removes the room's corrections, terms and masked words.
import { isRetryable, requestJson } from "./api.js";
import { createElement, createListRenderer, getElement, setText } from "./dom.js";
import { ErrorDisplay } from "./error-display.js";
import { createTrackOption, tracks } from "./languages.js";
import { room } from "./room.js";

const FIELD_LABELS = {
  correction: { phrase: "Transcribed as", replacement: "Should be", placeholder: "Empty deletes it" },
  term: { phrase: "Term", replacement: "Translation", placeholder: "Unchanged" },
  mask: { phrase: "Word or phrase to hide", replacement: "", placeholder: "" },
};
const form = getElement("glossary-form");
const errorDisplay = new ErrorDisplay("glossary-error");
const renderEntries = createListRenderer(getElement("glossary"), createEntryRow);
let entries = [];
let loadedProcessId = null;

// POST `entry`, or GET if it is undefined. Both return all entries.
async function requestEntries(endpoint, entry) {
  return (await requestJson(endpoint, { body: entry && JSON.stringify(entry) })).entries;
}

function setEntries(newEntries) {
  renderEntries((entries = newEntries));
}

function createEntryRow(entry) {
  const { kind, phrase, replacement, language } = entry;
  const removeEntry = errorDisplay.wrapRequest("Not removed", async () => {
    setEntries(await requestEntries("glossary/remove", entry));
    form.elements.phrase.focus();
  });
  const description = createElement("span");
  description.append(
    createElement("bdi", phrase),
    " → ",
    createElement("bdi", kind === "mask" ? "***" : replacement || "(deleted)"),
    createElement("small", kind === "term" ? ` term${language ? `, ${language}` : ""}` : ""),
  );
  const row = createElement("li");
  row.append(description, createElement("button", "Remove", { ariaLabel: `Remove ${phrase}`, onclick: removeEntry }));
  return row;
}

async function addEntry(event) {
  event.preventDefault();
  const [kind, phrase, replacement, language] = ["kind", "phrase", "replacement", "language"].map((name) =>
    form.elements[name].value.trim(),
  );
  setEntries(await requestEntries("glossary", {
    kind,
    phrase,
    replacement: { correction: replacement, term: replacement || phrase, mask: "" }[kind],
    language: (kind === "term" && language) || null,
  }));
  form.elements.phrase.value = form.elements.replacement.value = "";
  form.elements.phrase.focus();
}

// A server without --record forgets the entries at a restart, so they are added again.
async function loadEntries() {
  if (!room.isConnected || loadedProcessId === room.state.process_id) return;
  loadedProcessId = room.state.process_id;
  try {
    for (const entry of room.state.recording ? [] : entries) {
      await requestEntries("glossary", entry).catch((error) => {
        if (isRetryable(error)) throw error;
        errorDisplay.show(`${entry.phrase} was lost at the restart: ${error.message}`);
      });
    }
    setEntries(await requestEntries("glossary"));
  } catch {
    loadedProcessId = null; // The next poll retries.
  }
}

function renderFields() {
  const kind = form.elements.kind.value;
  setText(getElement("phrase-label"), FIELD_LABELS[kind].phrase);
  setText(getElement("replacement-label"), FIELD_LABELS[kind].replacement);
  form.elements.replacement.placeholder = FIELD_LABELS[kind].placeholder;
  form.elements.replacement.closest("label").hidden = kind === "mask";
  form.elements.language.closest("label").hidden = kind !== "term";
  errorDisplay.clear();
}

export function addTermLanguages() {
  form.elements.language.append(...tracks.filter((track) => !track.is_source).map(createTrackOption));
}

export function initGlossaryPanel() {
  form.onsubmit = errorDisplay.wrapRequest("Not added", addEntry);
  getElement("glossary-kinds").onchange = renderFields;
  renderFields();
  room.addListener(loadEntries);
}
