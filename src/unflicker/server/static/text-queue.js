// Sends queued items step by step. They wait in the page while the room is paused or unreachable.
import { isRetryable, sendRequest, sleep, waitBeforeRetry } from "./api.js";
import { END_EVENT } from "./playback-steps.js";
import { room } from "./room.js";

// Each queue is a separate speaker to the server, which does not interleave their sentences.
export class TextQueue {
  items = []; // `{title, steps, sentStepCount}`. The first is being sent.
  #speakerId = crypto.getRandomValues(new Uint32Array(2)).join("-");
  #sequenceNumber = 0;
  #onChange;
  #onError;
  #isRunning = false;

  // `onError` gets an error that retrying cannot fix, and the item that is dropped because of it.
  constructor(onChange, onError) {
    this.#onChange = onChange;
    this.#onError = onError;
  }

  enqueueItem(title, steps) {
    if (!steps.length) return;
    this.items.push({ title, steps, sentStepCount: 0 });
    this.#onChange();
    if (!this.#isRunning) this.#sendItems();
  }

  removeItem(item) {
    this.items = this.items.filter((other) => other !== item);
    this.#onChange();
  }

  async #sendItems() {
    this.#isRunning = true;
    while (this.items.length) {
      const [item] = this.items;
      await this.#sendItem(item).catch((error) => this.#onError(error, item));
      this.removeItem(item);
    }
    this.#isRunning = false;
  }

  async #sendItem(item) {
    const isWithdrawn = () => this.items[0] !== item;
    for (const { events, delayMilliseconds } of item.steps) {
      if (delayMilliseconds) await sleep(delayMilliseconds);
      await this.#sendEvents(events, isWithdrawn);
      if (isWithdrawn()) return this.#sendEvents([END_EVENT], () => false);
      item.sentStepCount += 1;
      this.#onChange();
    }
  }

  // The server deduplicates retries by their sequence number.
  async #sendEvents(events, isCancelled) {
    const parameters = { speaker: this.#speakerId, number: this.#sequenceNumber++ };
    for (;;) {
      await room.waitUntil(() => room.isSynchronized && !room.isPaused);
      if (isCancelled()) return;
      try {
        return await sendRequest("script", { parameters, body: JSON.stringify(events) });
      } catch (error) {
        if (!isRetryable(error)) throw error;
        await waitBeforeRetry();
      }
    }
  }
}
