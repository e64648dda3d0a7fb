// Downloads of the selected language's captions, with a note if they may be incomplete.
import { sendRequest } from "./api.js";
import { createElement, getElement, setText } from "./dom.js";
import { ErrorDisplay } from "./error-display.js";
import { getSelectedLabel } from "./languages.js";
import { room } from "./room.js";
import { roomName } from "./settings.js";

const DOWNLOAD_TIMEOUT_MILLISECONDS = 60_000;
export const downloadErrorDisplay = new ErrorDisplay("download-error");

async function downloadCaptions({ target: { value: extension } }) {
  const language = getSelectedLabel();
  const options = { parameters: { language }, timeoutMilliseconds: DOWNLOAD_TIMEOUT_MILLISECONDS };
  const href = URL.createObjectURL(await (await sendRequest(`captions.${extension}`, options)).blob());
  createElement("a", "", { href, download: `${roomName}.${language}.${extension}` }).click();
  URL.revokeObjectURL(href);
}

function describeCompleteness({ recording, download_is_partial: isPartial, started_at: startSeconds }) {
  if (recording) return isPartial ? "A download is partial: the recording has a gap." : "Recorded, so it outlives a restart.";
  const startTime = startSeconds && new Date(1000 * startSeconds).toLocaleTimeString([], { timeStyle: "short" });
  return startTime
    ? `A download may be partial: it starts at ${startTime}. Without --record, a restart loses the text.`
    : "Without --record, a download is partial after a restart.";
}

export function initDownloadsPanel() {
  for (const button of getElement("downloads").querySelectorAll("button")) {
    button.onclick = downloadErrorDisplay.wrapRequest("Cannot download", downloadCaptions);
  }
  room.addListener(() => setText(getElement("download-note"), room.state ? describeCompleteness(room.state) : ""));
}
