// The operator's audio input: its selection, level and state, and those of the server's --audio.
import { AudioCapture, CHUNKS_PER_SECOND, listAudioInputs } from "./audio-capture.js";
import { AudioSender, MAX_BUFFERED_SECONDS } from "./audio-sender.js";
import { createElement, getElement, setText } from "./dom.js";
import { ErrorDisplay } from "./error-display.js";
import { LevelMeter, computePeak } from "./level-meter.js";
import { room } from "./room.js";

const SILENCE_WARNING = "The input is silent. Check that it is the right one, and that it is not muted.";
const inputMenu = getElement("audio-input");
const errorDisplay = new ErrorDisplay("audio-error");
const serverMeter = new LevelMeter(getElement("server-level"));
const senders = new Set(); // A sender outlives its capture until its buffer is empty.
let meter = new LevelMeter(getElement("level"));
let capture = null;
let activeSender = null; // It is created by the first chunk of `capture`.
let lastServerLevelTime = performance.now();

export const isListening = () => capture !== null;
export const getBufferedSeconds = () => [...senders].reduce((sum, sender) => sum + sender.bufferedSeconds, 0);

function describeCapture() {
  if (!capture) return getBufferedSeconds() ? "Off. Buffered audio is waiting for the server." : "Off.";
  if (!activeSender) return "Waiting for the browser's permission…";
  if (room.isPaused) return "Muted by Pause.";
  if (activeSender.isStreaming) return "Listening.";
  if (activeSender.rejection) return `Buffering audio: ${activeSender.rejection}.`;
  if (room.isConnected) return "Buffering audio while the ASR model loads…";
  const isFull = activeSender.bufferedSeconds >= MAX_BUFFERED_SECONDS;
  return `Buffering audio until the server is back${isFull ? `; only the last ${MAX_BUFFERED_SECONDS} s are kept.` : "…"}`;
}

function renderCapture() {
  setText(getElement("microphone"), capture ? "Stop listening" : "Listen");
  getElement("microphone").classList.toggle("primary", !capture);
  setText(getElement("microphone-status"), describeCapture());
  setText(getElement("silence-warning"), meter.isSilent ? SILENCE_WARNING : "");
}

function renderServerAudio() {
  const audio = room.isConnected ? room.state.audio : null;
  const elapsedSeconds = (performance.now() - lastServerLevelTime) / 1000;
  lastServerLevelTime = performance.now();
  serverMeter.addPeak(audio?.active ? audio.level : 0, elapsedSeconds);
  if (!audio?.active || room.isPaused) serverMeter.resetSilence();
  getElement("server-audio").hidden = !audio;
  setText(getElement("server-audio-name"), audio ? `On the server: ${audio.name}${audio.active ? "" : " (ended)"}` : "");
  setText(getElement("server-silence-warning"), serverMeter.isSilent ? SILENCE_WARNING : "");
}

async function renderInputMenu() {
  const inputs = await listAudioInputs();
  const selectedId = inputMenu.value;
  inputMenu.replaceChildren(...inputs.map(({ id, name }) => createElement("option", name, { value: id })));
  inputMenu.value = inputs.some(({ id }) => id === selectedId) ? selectedId : "";
}

function stopListening(errorMessage) {
  capture?.stop();
  activeSender?.finish();
  [capture, activeSender, meter] = [null, null, new LevelMeter(getElement("level"))];
  errorDisplay.show(errorMessage ? `The input is off: ${errorMessage.replace(/\.$/, "")}.` : "");
  renderCapture();
}

function startSender() {
  const sender = new AudioSender();
  senders.add(sender);
  sender
    .run()
    .catch((error) => sender === activeSender && stopListening(error.message))
    .then(() => senders.delete(sender));
  return sender;
}

function handleChunk(chunk) {
  activeSender ??= startSender();
  activeSender.enqueueChunk(chunk);
  meter.addPeak(computePeak(chunk), 1 / CHUNKS_PER_SECOND);
  if (room.isPaused) meter.resetSilence();
  renderCapture();
}

function startListening() {
  stopListening();
  capture = new AudioCapture();
  capture.setMuted(room.isPaused);
  capture.start(inputMenu.value, handleChunk, stopListening).then(renderInputMenu);
  renderCapture();
}

export function initAudioPanel() {
  getElement("microphone").onclick = () => (capture ? stopListening() : startListening());
  inputMenu.onchange = () => (capture ? startListening() : errorDisplay.clear());
  navigator.mediaDevices?.addEventListener("devicechange", renderInputMenu);
  renderInputMenu();
  room.addListener(() => {
    capture?.setMuted(room.isPaused);
    renderCapture();
    renderServerAudio();
  });
}
