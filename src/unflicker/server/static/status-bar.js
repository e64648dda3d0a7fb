// The top of the operator page: the connection, Pause and Clear, the login form and warnings.
import { isNetworkError } from "./api.js";
import { getSecret, setToken } from "./credentials.js";
import { createElement, createListRenderer, getElement, setText } from "./dom.js";
import { room } from "./room.js";

const COMMAND_LABELS = { pause: "Pause", resume: "Resume", clear: "Clear" };
const renderWarnings = createListRenderer(getElement("warnings"), (warning) => createElement("li", warning));

// Return `[text, severity]`.
function describeConnection() {
  if (room.error?.status === 401) return ["Not logged in", "error"];
  if (room.error) return [isNetworkError(room.error) ? "Reconnecting…" : "Request rejected", "error"];
  if (!room.state) return ["Connecting…", "idle"];
  return room.isPaused ? ["Paused", "warning"] : ["Connected", "ok"];
}

function describePause() {
  return room.isConnected
    ? "Paused. Speech is not captioned, and text waits for Resume."
    : "Paused in this page. Other inputs are paused only once the server has received it.";
}

function collectWarnings() {
  const { error, state, pendingCommands } = room;
  if (!error) {
    const failingSinks = state?.destinations.filter(({ fault }) => fault) ?? [];
    return [...(state?.problems ?? []), ...failingSinks.map(({ name }) => `${name} is not receiving captions.`)];
  }
  const warnings = isNetworkError(error) || error.status === 401 ? [] : [`The server answers: ${error.message}`];
  const labels = [...new Set(pendingCommands.map(({ name }) => COMMAND_LABELS[name]))];
  if (labels.length) warnings.push(`Not yet received by the server: ${labels.join(", ")}. Keep this page open.`);
  return warnings;
}

function renderLogin() {
  const form = getElement("login");
  const wasHidden = form.hidden;
  form.hidden = room.error?.status !== 401;
  if (wasHidden && !form.hidden) getElement("token").focus();
  setText(getElement("login-error"), !form.hidden && getSecret() ? "The server rejected that token." : "");
}

function renderStatusBar() {
  const [text, severity] = describeConnection();
  setText(getElement("status"), text);
  getElement("status").dataset.severity = severity;
  setText(getElement("pause"), room.isPaused ? "Resume" : "Pause");
  setText(getElement("paused"), describePause());
  getElement("paused").hidden = !room.isPaused;
  document.body.classList.toggle("paused", room.isPaused);
  renderWarnings(collectWarnings());
  renderLogin();
}

export function initStatusBar() {
  getElement("pause").onclick = () => room.sendCommand(room.isPaused ? "resume" : "pause");
  getElement("clear").onclick = () => room.sendCommand("clear");
  getElement("login").onsubmit = (event) => {
    event.preventDefault();
    setToken(getElement("token").value);
    event.target.reset();
    setText(getElement("login-error"), "");
    room.pollNow();
  };
  room.addListener(renderStatusBar);
}
