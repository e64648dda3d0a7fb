// Displays the peak level of an audio input, and detects that the input is silent.
const MIN_DECIBELS = -60; // The bottom of the meter. Anything below it counts as silence.
// Speakers pause, so an input that has had a signal gets the longer timeout.
const INITIAL_SILENCE_TIMEOUT_SECONDS = 3;
const SILENCE_TIMEOUT_SECONDS = 15;

export const computePeak = (samples) => samples.reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0) / 32768;

export class LevelMeter {
  #meter;
  #silentSeconds = 0;
  #hadSignal = false;

  constructor(meter) {
    this.#meter = meter;
    meter.value = MIN_DECIBELS;
  }

  get isSilent() {
    return this.#silentSeconds >= (this.#hadSignal ? SILENCE_TIMEOUT_SECONDS : INITIAL_SILENCE_TIMEOUT_SECONDS);
  }

  // `peak`, from 0 to 1, is that of the last `durationSeconds` of audio.
  addPeak(peak, durationSeconds) {
    const decibels = Math.max(MIN_DECIBELS, 20 * Math.log10(peak));
    this.#meter.value = decibels;
    this.#hadSignal ||= decibels > MIN_DECIBELS;
    this.#silentSeconds = decibels > MIN_DECIBELS ? 0 : this.#silentSeconds + durationSeconds;
  }

  resetSilence() {
    this.#silentSeconds = 0;
  }
}
