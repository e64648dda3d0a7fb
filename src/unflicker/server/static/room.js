// The operator's copy of the room's state. Commands apply locally at once, and are retried in order.
import { requestJson } from "./api.js";
import { getSecret } from "./credentials.js";
import { loadSessionValue, roomName, saveSessionValue } from "./settings.js";

const POLL_INTERVAL_MILLISECONDS = 1000;
const STORAGE_KEY = `room:${roomName}`;

class Room {
  state = null; // The latest response of the `state` endpoint.
  error = null; // The failure of the latest request.
  pendingCommands = loadSessionValue(STORAGE_KEY)?.pendingCommands ?? []; // `{name, time}`, oldest first.
  #confirmedPause = loadSessionValue(STORAGE_KEY)?.confirmedPause ?? null; // `{epoch, time}` while paused.
  #listeners = new Set();
  #cancelPollDelay = () => {};

  get isPaused() {
    const command = this.pendingCommands.findLast(({ name }) => name !== "clear");
    return command ? command.name === "pause" : this.#confirmedPause !== null;
  }

  get isConnected() {
    return this.state !== null && this.error === null;
  }

  get isSynchronized() {
    return this.isConnected && !this.pendingCommands.length;
  }

  // Call `listener` now, and after each command and poll.
  addListener(listener) {
    this.#listeners.add(listener);
    listener();
  }

  waitUntil(predicate) {
    return new Promise((resolve) => {
      const listener = () => predicate() && this.#listeners.delete(listener) && resolve();
      this.addListener(listener);
    });
  }

  // `name` is "pause", "resume" or "clear".
  sendCommand(name) {
    this.pendingCommands.push({ name, time: Date.now() });
    this.#publishChange();
    this.pollNow();
  }

  pollNow() {
    this.#cancelPollDelay();
  }

  // Requests are sequential, so the response to an earlier poll cannot undo a command.
  async runPollLoop() {
    for (;;) {
      const secret = getSecret();
      const error = await this.#sendNextRequest().then(() => null, (failure) => failure);
      if (error && secret !== getSecret()) continue;
      this.error = error;
      this.#publishChange();
      if (!error && this.pendingCommands.length) continue;
      await new Promise((resolve) => setTimeout((this.#cancelPollDelay = resolve), POLL_INTERVAL_MILLISECONDS));
    }
  }

  async #sendNextRequest() {
    const [command] = this.pendingCommands;
    if (command) {
      const parameters = { since_seconds: Math.max(0, Date.now() - command.time) / 1000 };
      this.state = await requestJson(command.name, { parameters, body: "" });
      this.pendingCommands.shift();
    } else {
      this.state = await requestJson("state");
    }
    const { paused, epoch } = this.state;
    const pause = this.#confirmedPause;
    // A new epoch means that a restart has lost the pause, not that another operator has resumed.
    if (pause && !paused && epoch !== pause.epoch && command?.name !== "resume") {
      this.pendingCommands.unshift({ name: "pause", time: pause.time });
    }
    this.#confirmedPause = paused ? { epoch, time: pause?.time ?? command?.time ?? Date.now() } : null;
  }

  #publishChange() {
    saveSessionValue(STORAGE_KEY, { pendingCommands: this.pendingCommands, confirmedPause: this.#confirmedPause });
    for (const listener of this.#listeners) listener();
  }
}

export const room = new Room();
