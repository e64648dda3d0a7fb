// Renders the messages of one subscription as one paragraph per sentence, across server restarts.
import { createElement, setText } from "./dom.js";
import { getLanguageProperties, getSelectedTrack, getSourceTrack } from "./languages.js";

const MAX_ENTRIES = 1000; // More than the history that a reconnection repeats.
const MAX_REPETITION_ID = 10; // After a restart, other clients' queued sentences may come first.

export class CaptionList {
  #content;
  #sourceProperties = getLanguageProperties(getSourceTrack());
  #entries = new Map(); // `{sentence, paragraph}` by id, for the current epoch.
  #previousEpochEntry = null; // The last one before a restart.
  #epoch = null;
  #clearCount = 0;

  constructor(content) {
    this.#content = Object.assign(content, getLanguageProperties(getSelectedTrack()));
    this.removeParagraphs();
  }

  get sentences() {
    return [...this.#entries.values()].map(({ sentence }) => sentence);
  }

  // A removed sentence is displayed again, in full, only if its text changes.
  removeParagraphs() {
    this.#content.replaceChildren();
  }

  // Return whether the room was cleared, whether any `display` changed, and the newly final sentences.
  applyMessage({ epoch, first: firstId, clear_count: clearCount, sentences }) {
    if (epoch !== null && epoch !== this.#epoch) this.#startEpoch(epoch);
    const wasCleared = clearCount > this.#clearCount;
    if (wasCleared) {
      this.#clearCount = clearCount;
      this.#entries.clear();
      this.removeParagraphs();
    }
    this.#removeRepeatedSentence(sentences);
    const getPrevious = ({ id }) => this.#entries.get(id)?.sentence ?? { display: "", final: false };
    const hasChanged = sentences.some((sentence) => sentence.display !== getPrevious(sentence).display);
    const finalizedSentences = sentences.filter((sentence) => sentence.final && !getPrevious(sentence).final);
    for (const sentence of sentences) this.#renderSentence(sentence);
    for (const [id, { paragraph }] of this.#entries) {
      if (id < firstId) paragraph.remove();
      else if (paragraph.isConnected || this.#entries.size <= MAX_ENTRIES) break;
      this.#entries.delete(id);
    }
    return { wasCleared, hasChanged, finalizedSentences };
  }

  // The paragraphs of earlier epochs stay on the screen.
  #startEpoch(epoch) {
    this.#previousEpochEntry = [...this.#entries.values()].at(-1) ?? this.#previousEpochEntry;
    [this.#epoch, this.#entries, this.#clearCount] = [epoch, new Map(), 0];
  }

  // After a restart, a client sends its open sentence again from the start.
  #removeRepeatedSentence(sentences) {
    const entry = this.#previousEpochEntry;
    const isRepetition = ({ id, source }) => id <= MAX_REPETITION_ID && source.startsWith(entry.sentence.source);
    if (entry && sentences.some(isRepetition)) entry.paragraph.remove();
  }

  #createParagraph() {
    const paragraph = createElement("p");
    paragraph.append(
      createElement("span", "", { className: "caption" }),
      createElement("span", "", { className: "source", ...this.#sourceProperties }),
    );
    return paragraph;
  }

  #renderSentence(sentence) {
    const previous = this.#entries.get(sentence.id);
    const paragraph = previous?.paragraph ?? this.#createParagraph();
    if (!paragraph.isConnected && sentence.display !== previous?.sentence.display) this.#content.append(paragraph);
    setText(paragraph.firstChild, sentence.display);
    setText(paragraph.lastChild, sentence.source);
    paragraph.classList.toggle("empty", !sentence.display);
    paragraph.classList.toggle("final", sentence.final);
    paragraph.classList.toggle("new-speaker", sentence.new_speaker);
    // `language` is set if the sentence is displayed untranslated.
    paragraph.classList.toggle("untranslated", Boolean(sentence.language));
    if (sentence.language) Object.assign(paragraph, getLanguageProperties(sentence));
    this.#entries.get(sentence.corrects)?.paragraph.classList.add("superseded");
    this.#entries.set(sentence.id, { sentence, paragraph });
  }
}
