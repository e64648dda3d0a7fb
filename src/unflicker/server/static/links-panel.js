// The audience's link with its QR code, and the overlay's link, for the selected language.
import { requestJson } from "./api.js";
import { getElement, setText } from "./dom.js";
import { getSelectedLabel } from "./languages.js";
import { room } from "./room.js";

let loadedKey = null;

// A restart may change the server's public URL or its room keys.
const getCacheKey = () => `${room.state.process_id}/${getSelectedLabel()}`;

function updateOverlayLink() {
  const url = new URL(getElement("viewer").href);
  const settings = [["overlay", ""], ...new FormData(getElement("overlay-style"))];
  for (const [name, value] of settings) if (value || name === "overlay") url.searchParams.set(name, value);
  getElement("overlay").href = url;
}

export async function loadLinks() {
  if (!room.isConnected || loadedKey === getCacheKey()) return;
  const key = (loadedKey = getCacheKey());
  const response = await requestJson("link", { parameters: { language: getSelectedLabel() } }).catch(() => null);
  if (key !== loadedKey) return;
  getElement("links").hidden = !response;
  if (!response) {
    loadedKey = null; // The next poll retries.
    return;
  }
  getElement("viewer").href = response.link;
  getElement("qr").src = response.qr;
  getElement("local").hidden = !response.local;
  updateOverlayLink();
}

export function initLinksPanel() {
  getElement("overlay-style").oninput = updateOverlayLink;
  getElement("overlay-style").onsubmit = (event) => event.preventDefault();
  room.addListener(loadLinks);
  room.addListener(() => {
    // The server's count includes this page's preview.
    setText(getElement("viewer-count"), room.isConnected ? `${Math.max(0, room.state.viewers - 1)} watching` : "");
  });
}
