// Entry point of the viewer page and the overlay.
import { CaptionList } from "./caption-list.js";
import { createElement, getElement, setText } from "./dom.js";
import { getSelectedLabel, getSelectedTrack, initLanguageMenu, loadTracks } from "./languages.js";
import { Scroller } from "./scroller.js";
import { getSetting, roomName, saveSetting } from "./settings.js";
import { subscribeToCaptions } from "./subscription.js";
import { applyStyleSettings, getNumberSetting, isOverlay, setFontSize, settingErrors } from "./view-style.js";

const TICK_MILLISECONDS = 100;
const MAX_PARAGRAPHS = 1000;
const MAX_ANNOUNCED_SENTENCES = 20;
const LATEST_BUTTON_THRESHOLD_LINES = 6;
const FONT_SIZE_FACTOR = 1.2;
const holdSeconds = getNumberSetting("hold", 6, 1, 600);
const content = getElement("sentences");
const announcements = getElement("announcements");
const scroller = new Scroller(getElement("lines"), content);
let captionList, hasReceivedMessage, unsubscribe;
let lastChangeTime = 0;

function showStatus(status) {
  setText(getElement("status"), [status, ...settingErrors].join(" ").trim());
  getElement("waiting").hidden = Boolean(status || content.querySelector("p:not(.empty)") || isOverlay);
}

// An overlay is on air, so it reports only a link that has never worked.
function showDisconnection(rejection) {
  if (isOverlay && (hasReceivedMessage || !(rejection?.status < 500))) return showStatus("");
  showStatus(rejection ? `Cannot show the room ${roomName}: ${rejection.error}.` : "Reconnecting…");
}

function scaleFontSize(factor) {
  const pixels = Math.round(factor * parseFloat(getComputedStyle(content).fontSize));
  if (factor < 1 ? pixels < 12 : pixels > 200) return;
  saveSetting("size", pixels);
  setFontSize(pixels);
  scroller.restorePosition();
}

function applySourceSetting() {
  const isAvailable = !isOverlay && !getSelectedTrack()?.is_source;
  const isDisplayed = isAvailable && getSetting("source") !== null;
  Object.assign(getElement("show-source"), { hidden: !isAvailable, ariaPressed: String(isDisplayed) });
  content.classList.toggle("with-source", isDisplayed);
  scroller.linesPerCaptionLine = isDisplayed ? 2 : 1;
  scroller.restorePosition();
}

function announceSentences(sentences) {
  announcements.append(...sentences.filter(({ display }) => display).map(({ display }) => createElement("p", display)));
  while (announcements.childElementCount > MAX_ANNOUNCED_SENTENCES) announcements.firstElementChild.remove();
}

function clearOverlay() {
  captionList.removeParagraphs();
  scroller.scrollToEnd();
}

// The history that starts a connection may be older than `holdSeconds`.
function removeExpiredCaptions(idleSeconds) {
  lastChangeTime = performance.now() - 1000 * idleSeconds;
  if (idleSeconds >= holdSeconds) return clearOverlay();
  if (hasReceivedMessage) return;
  for (const paragraph of [...content.querySelectorAll("p:not(.empty)")].slice(0, -1)) paragraph.remove();
}

function renderMessage(message) {
  const { wasCleared, hasChanged, finalizedSentences } = captionList.applyMessage(message);
  if (wasCleared) announcements.replaceChildren();
  announceSentences(finalizedSentences);
  if (isOverlay && hasChanged) removeExpiredCaptions(message.idle_seconds);
  while (content.childElementCount > MAX_PARAGRAPHS && scroller.removeIfScrolledOut(content.firstElementChild));
  showStatus(message.paused && !isOverlay ? "Captions are paused." : "");
  if (wasCleared || !hasReceivedMessage) scroller.scrollToEnd();
  hasReceivedMessage = true;
}

function subscribeToSelectedTrack() {
  unsubscribe?.();
  [captionList, hasReceivedMessage] = [new CaptionList(content), false];
  announcements.replaceChildren();
  announcements.lang = content.lang;
  applySourceSetting();
  unsubscribe = subscribeToCaptions({ language: getSelectedLabel() }, renderMessage, showDisconnection);
}

function advanceTime() {
  scroller.advanceTime(TICK_MILLISECONDS / 1000);
  const { isAutoScrolling, backlogLines } = scroller;
  getElement("latest").hidden = isOverlay || (isAutoScrolling && backlogLines <= LATEST_BUTTON_THRESHOLD_LINES);
  if (!isOverlay || !content.hasChildNodes()) return;
  if (backlogLines > 0) lastChangeTime = performance.now();
  if (performance.now() - lastChangeTime >= 1000 * holdSeconds) clearOverlay();
}

applyStyleSettings();
document.title = `${roomName}: live captions`;
getElement("room").textContent = roomName;
getElement("waiting").textContent = `Waiting for captions in the room ${roomName}…`;
getElement("smaller").onclick = () => scaleFontSize(1 / FONT_SIZE_FACTOR);
getElement("larger").onclick = () => scaleFontSize(FONT_SIZE_FACTOR);
getElement("latest").onclick = () => scroller.scrollToEnd();
getElement("show-source").onclick = () => {
  saveSetting("source", getSetting("source") === null ? "" : null);
  applySourceSetting();
};
// Browsers throttle the timers of a hidden tab, so skip the backlog that builds up in it.
document.addEventListener("visibilitychange", () => scroller.isAutoScrolling && scroller.scrollToEnd());

await loadTracks(showDisconnection);
initLanguageMenu(subscribeToSelectedTrack);
subscribeToSelectedTrack();
setInterval(advanceTime, TICK_MILLISECONDS);
