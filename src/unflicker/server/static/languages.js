// The server's caption tracks, and the menu that selects one.
import { requestHealth, waitBeforeRetry } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { getSetting, saveSetting } from "./settings.js";

const RIGHT_TO_LEFT_SCRIPTS = ["Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa"];
export let tracks = [];

export const getSelectedLabel = () => getSetting("language") || tracks[0].label;
export const getSelectedTrack = () => tracks.find(({ label }) => label === getSelectedLabel());
export const getSourceTrack = () => tracks.find((track) => track.is_source);

// Return the `lang` and `dir` properties for `track.language`. A track or its language may be unknown.
// With `dir="auto"`, an Arabic sentence that starts with a Latin name would run left to right.
export function getLanguageProperties(track) {
  try {
    const { script } = new Intl.Locale(track.language).maximize();
    return { lang: track.language, dir: RIGHT_TO_LEFT_SCRIPTS.includes(script) ? "rtl" : "ltr" };
  } catch {
    return { lang: "", dir: "auto" };
  }
}

export const createTrackOption = ({ label, name, language }) =>
  createElement("option", name, { value: label, lang: language ?? "" });

// Retry until the server answers, and call `onRetry` after each failure.
export async function loadTracks(onRetry = () => {}) {
  for (;;) {
    try {
      ({ tracks } = await requestHealth());
      return;
    } catch {
      onRetry();
      await waitBeforeRetry();
    }
  }
}

// If the `language` setting is unknown to the server, select nothing rather than another language.
export function initLanguageMenu(onChange) {
  const menu = getElement("language");
  menu.replaceChildren(...tracks.map(createTrackOption));
  menu.value = getSelectedLabel();
  menu.onchange = () => {
    saveSetting("language", menu.value);
    onChange();
  };
}
