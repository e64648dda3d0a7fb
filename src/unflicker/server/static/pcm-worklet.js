// Runs on the audio thread, and posts 100 ms chunks of 16-bit PCM.
class PcmEncoder extends AudioWorkletProcessor {
  #chunk = new Int16Array(Math.round(sampleRate / 10));
  #sampleCount = 0;

  process([[channel = []]]) {
    for (const sample of channel) {
      this.#chunk[this.#sampleCount++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.#sampleCount === this.#chunk.length) {
        this.port.postMessage(this.#chunk);
        this.#sampleCount = 0;
      }
    }
    return true;
  }
}

registerProcessor("pcm-encoder", PcmEncoder);
