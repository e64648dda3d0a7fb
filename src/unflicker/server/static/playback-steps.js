// Converts text and ASR logs to playback steps: `{events, delayMilliseconds}`, sent after that delay.
const MILLISECONDS_PER_WORD = 400;
const MIN_DELAY_MILLISECONDS = 25; // Stays below the server's default rate limit.
const MAX_DELAY_MILLISECONDS = 10_000;
export const END_EVENT = { text: "", final: true };

export const buildStepsFromLine = (text) => [{ events: [{ text, final: true }, END_EVENT], delayMilliseconds: 0 }];

// Each step repeats its sentence from the start, so that a restarted server gets all of it and no other.
function buildStepsFromSentence(sentence) {
  let prefix = "";
  return sentence.match(/\S{1,40}\s*/gu).map((word, index, words) => ({
    events: [{ text: (prefix += word), final: index === words.length - 1 }],
    delayMilliseconds: MILLISECONDS_PER_WORD,
  }));
}

// Return one step per word. Only a blank line ends a paragraph, as `text` may be hard-wrapped.
// `Intl.Segmenter` also splits after abbreviations, but the server joins a final such as "Dr." to the next words.
export function buildStepsFromText(text) {
  const segmenter = new Intl.Segmenter(undefined, { granularity: "sentence" });
  return text.split(/\n\s*\n/).flatMap((paragraph) => {
    const sentences = [...segmenter.segment(paragraph.replace(/\s+/g, " ").trim())];
    const steps = sentences.flatMap(({ segment }) => buildStepsFromSentence(segment));
    steps.at(-1)?.events.push(END_EVENT);
    return steps;
  });
}

export function buildStepsFromLog(events) {
  let previousTime;
  return events.map((event, index) => {
    const delay = event.time === null ? MILLISECONDS_PER_WORD : 1000 * (event.time - (previousTime ?? event.time));
    previousTime = event.time ?? previousTime;
    const delayMilliseconds = Math.min(Math.max(delay, MIN_DELAY_MILLISECONDS), MAX_DELAY_MILLISECONDS);
    return { events: index === events.length - 1 ? [event, END_EVENT] : [event], delayMilliseconds };
  });
}
