// Streams PCM chunks to the server, and buffers them while it is unreachable or loading its ASR model.
import { abandonSocket, isRetryable, openSocket, waitBeforeRetry } from "./api.js";
import { CHUNKS_PER_SECOND, sampleRate } from "./audio-capture.js";
import { room } from "./room.js";

export const MAX_BUFFERED_SECONDS = 300;

export class AudioSender {
  rejection = ""; // The reason that the server gave for closing the latest connection.
  #chunks = [];
  #readySocket = null;
  #finishTime = null;

  get isStreaming() {
    return this.#readySocket !== null;
  }

  get bufferedSeconds() {
    return this.#chunks.length / CHUNKS_PER_SECOND;
  }

  get #isDone() {
    return this.#finishTime !== null && !this.#chunks.length;
  }

  enqueueChunk(chunk) {
    if (this.#readySocket?.readyState === WebSocket.OPEN) return this.#readySocket.send(chunk);
    this.#chunks.push(chunk);
    if (this.bufferedSeconds > MAX_BUFFERED_SECONDS) this.#chunks.shift();
  }

  // No more chunks follow. Those in the buffer are still delivered.
  finish() {
    this.#finishTime = Date.now();
    this.#readySocket?.close();
  }

  // Resolve after `finish` once the buffer is empty. Reject if the server permanently refuses audio.
  async run() {
    while (!this.#isDone) {
      // The server must know of any Pause, Resume or Clear before it gets the audio around it.
      await room.waitUntil(() => room.isSynchronized || this.#isDone);
      if (!this.#isDone) await this.#streamUntilDisconnected();
      if (!this.#isDone) await waitBeforeRetry();
    }
  }

  async #streamUntilDisconnected() {
    const socket = openSocket("sound", { rate: sampleRate });
    let isClosed = false;
    const rejection = await new Promise((resolve) => {
      socket.onclose = () => resolve(null);
      socket.onmessage = ({ data }) => {
        const message = JSON.parse(data);
        if (message.error) resolve(message);
        else this.#flushBuffer(socket);
      };
      // A connection may die without closing, which only the room's poll detects.
      room.waitUntil(() => isClosed || !room.isConnected).then(() => resolve(null));
    });
    [isClosed, this.#readySocket, this.rejection] = [true, null, rejection?.error ?? ""];
    abandonSocket(socket);
    if (rejection && !isRetryable(rejection)) throw new Error(rejection.error);
  }

  #flushBuffer(socket) {
    const secondsSinceFinish = this.#finishTime === null ? 0 : Math.max(0, Date.now() - this.#finishTime) / 1000;
    socket.send(JSON.stringify({ buffered_seconds: this.bufferedSeconds + secondsSinceFinish }));
    for (const chunk of this.#chunks.splice(0)) socket.send(chunk);
    [this.#readySocket, this.rejection] = [socket, ""];
    if (this.#finishTime !== null) socket.close();
  }
}
