// The state of each of the room's caption sinks.
import { createElement, createListRenderer, getElement, setText } from "./dom.js";
import { room } from "./room.js";

function createSinkRow() {
  const row = createElement("li");
  row.append(createElement("b"), createElement("span", "", { className: "badge" }), createElement("small"));
  return row;
}

// Return `[text, severity]`.
function describeSink({ connected, fault }) {
  if (!room.isConnected) return ["Unknown", "idle"];
  if (fault) return ["Failing", "error"];
  return connected ? ["Sending", "ok"] : ["Nothing sent yet", "idle"];
}

export function initSinksPanel() {
  const list = getElement("sinks");
  const renderRows = createListRenderer(list, createSinkRow);
  room.addListener(() => {
    const sinks = room.state?.destinations ?? [];
    getElement("no-sinks").hidden = sinks.length > 0;
    renderRows([...sinks.keys()]);
    for (const [index, sink] of sinks.entries()) {
      const [name, badge, details] = list.children[index].children;
      const [text, severity] = describeSink(sink);
      const counts = `Words: ${sink.sent} sent, ${sink.waiting} pending, ${sink.dropped} dropped`;
      setText(name, sink.name);
      setText(badge, text);
      badge.dataset.severity = severity;
      setText(details, sink.fault ? `${sink.fault}\n${counts}` : counts);
    }
  });
}
