// The error message of one panel. It clears with the next attempt, or when its cause has gone.
import { isRetryable } from "./api.js";
import { getElement, setText } from "./dom.js";
import { room } from "./room.js";

export class ErrorDisplay {
  #element;
  #isTransient = false;

  constructor(id) {
    this.#element = getElement(id);
    let wasConnected = true;
    room.addListener(() => {
      if (this.#isTransient && room.isConnected && !wasConnected) this.clear();
      wasConnected = room.isConnected;
    });
  }

  // A transient message clears when the page reconnects.
  show(message, isTransient = false) {
    this.#isTransient = isTransient;
    setText(this.#element, message);
  }

  clear() {
    this.show("");
  }

  // Return an event handler that clears the message, calls `request`, and displays its error after `prefix`.
  wrapRequest(prefix, request) {
    return async (event) => {
      this.clear();
      try {
        await request(event);
      } catch (error) {
        this.show(`${prefix}: ${error.message}`, isRetryable(error));
      }
    };
  }
}
