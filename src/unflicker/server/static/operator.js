// Entry point of the operator page.
import { getBufferedSeconds, initAudioPanel, isListening } from "./audio-panel.js";
import { getElement } from "./dom.js";
import { downloadErrorDisplay, initDownloadsPanel } from "./downloads-panel.js";
import { addTermLanguages, initGlossaryPanel } from "./glossary-panel.js";
import { initLanguageMenu, loadTracks } from "./languages.js";
import { initLinksPanel, loadLinks } from "./links-panel.js";
import { initPreviewPanel, previewSelectedTrack } from "./preview-panel.js";
import { room } from "./room.js";
import { roomName, saveSetting } from "./settings.js";
import { initSinksPanel } from "./sinks-panel.js";
import { initStatusBar } from "./status-bar.js";
import { getQueuedItems, initTextPanel } from "./text-panel.js";

// Return a description of each thing that leaving the page would lose.
function listUnfinishedWork() {
  return [
    getQueuedItems().length && "Queued text will be discarded.",
    (isListening() || getBufferedSeconds()) && "Audio input will stop.",
    room.pendingCommands.length && "The server has not yet received the last Pause, Resume or Clear.",
  ].filter(Boolean);
}

function confirmUnload(event) {
  if (listUnfinishedWork().length) event.preventDefault();
}

// All modules assume one room, so the page is reloaded.
function changeRoom(event) {
  event.preventDefault();
  const input = getElement("room");
  const newRoomName = input.value;
  if (newRoomName === roomName) return;
  const consequences = listUnfinishedWork();
  if (consequences.length && !confirm(`Change to the room ${newRoomName}? ${consequences.join(" ")}`)) {
    input.value = roomName;
    return;
  }
  removeEventListener("beforeunload", confirmUnload);
  saveSetting("room", newRoomName);
  location.reload();
}

function showSelectedTrack() {
  // A download fails while the track has no final sentence.
  previewSelectedTrack(() => downloadErrorDisplay.clear());
  loadLinks();
}

document.title = `${roomName}: unflicker`;
getElement("room").value = roomName;
getElement("room").onblur = ({ target }) => (target.value = roomName);
getElement("room-form").onsubmit = changeRoom;
addEventListener("beforeunload", confirmUnload);
initStatusBar();
initAudioPanel();
initPreviewPanel();
initTextPanel();
initSinksPanel();
initGlossaryPanel();
room.runPollLoop();

await loadTracks();
initLanguageMenu(showSelectedTrack);
addTermLanguages();
initLinksPanel();
initDownloadsPanel();
showSelectedTrack();
