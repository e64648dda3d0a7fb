// Replays one sentence for two systems side by side. User text is inserted only as text nodes.
const STEP_INTERVAL_MILLISECONDS = 400;

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Each delta is [length of the common prefix with the previous text, appended tokens].
function decodeDeltas(deltas) {
  let tokens = [];
  return deltas.map(([prefixLength, added]) => (tokens = [...tokens.slice(0, prefixLength), ...added]));
}

// Return a strictly increasing source position per update, which synchronizes the two sides.
function computeSourcePositions(sources) {
  let position = 0;
  return sources.map((words) => (position = Math.max(words.join("").length, position + 1 / 1024)));
}

function renderSentence(side, sentence, mask, separator) {
  const list = side.querySelector(".updates");
  const countLabel = side.querySelector(".count");
  if (!sentence) {
    list.replaceChildren();
    countLabel.textContent = "This sentence is not in the page.";
    return;
  }
  const sources = decodeDeltas(sentence.source);
  const displays = decodeDeltas(sentence.output).map((tokens, index, outputs) =>
    index === outputs.length - 1 ? tokens : tokens.slice(0, Math.max(0, tokens.length - mask)));
  const sourcePositions = computeSourcePositions(sources);
  let erasedCount = 0;
  list.replaceChildren(...displays.map((tokens, index) => {
    const nextTokens = displays[index + 1] ?? tokens;
    const mismatchIndex = tokens.findIndex((token, tokenIndex) => token !== nextTokens[tokenIndex]);
    const prefixLength = mismatchIndex < 0 ? tokens.length : mismatchIndex;
    erasedCount += tokens.length - prefixLength;
    const source = createElement("span", { className: "note", dir: "auto" }, sources[index].join(" "));
    const erased = mismatchIndex < 0
      ? []
      : [separator, createElement("del", {}, tokens.slice(prefixLength).join(separator))];
    const properties = { dir: "auto", sourcePosition: sourcePositions[index] };
    return createElement("li", properties, source, tokens.slice(0, prefixLength).join(separator), ...erased);
  }));
  countLabel.textContent = `${erasedCount} erased`;
}

// Scroll only `list`, and not the page, so that its last revealed row is at the bottom.
function scrollToCurrentRow(list) {
  const row = [...list.querySelectorAll("li:not(.pending)")].at(-1);
  list.scrollTop = row ? row.offsetTop + row.offsetHeight - list.clientHeight : 0;
}

function initializeReplay(replay) {
  const { systems, separator } = JSON.parse(replay.querySelector("script").textContent);
  const sentenceInput = replay.querySelector(".sentence");
  const maskInput = replay.querySelector(".mask");
  const sides = [...replay.querySelectorAll(".side")];
  const lists = [...replay.querySelectorAll(".updates")];
  const playButton = replay.querySelector(".play");
  const getRows = () => [...replay.querySelectorAll(".updates li")];
  let sourcePositions = [];
  let currentStep = 0;
  let timer = null;

  function createWorstSentenceItem(system, index, erasedCount) {
    const { source, output } = system.sentences[index];
    const text = decodeDeltas(source).at(-1).join(" ") || decodeDeltas(output).at(-1).join(separator);
    const onclick = () => { sentenceInput.value = index + 1; renderReplay(); };
    const button = createElement("button", { type: "button", onclick }, text);
    return createElement("li", {}, button, ` (${erasedCount} erased)`);
  }

  function pausePlayback() {
    clearInterval(timer);
    timer = null;
    playButton.textContent = "Play";
  }

  function seekToStep(step) {
    currentStep = Math.max(0, Math.min(step, sourcePositions.length));
    const position = sourcePositions[currentStep - 1] ?? -1;
    getRows().forEach((row) => row.classList.toggle("pending", row.sourcePosition > position));
    lists.forEach(scrollToCurrentRow);
    replay.querySelector(".position").textContent = `step ${currentStep} of ${sourcePositions.length}`;
    if (currentStep === sourcePositions.length) pausePlayback();
  }

  // Only user actions scroll the page, so that the user can scroll away during playback.
  function scrollListsIntoView() {
    lists.forEach((list) => list.scrollIntoView({ block: "nearest" }));
  }

  // A forward step from the last step wraps to the first.
  function stepBy(offset) {
    pausePlayback();
    seekToStep(offset > 0 && currentStep === sourcePositions.length ? 1 : currentStep + offset);
    scrollListsIntoView();
  }

  function togglePlayback() {
    if (timer !== null) return pausePlayback();
    if (currentStep === sourcePositions.length) seekToStep(0);
    playButton.textContent = "Pause";
    scrollListsIntoView();
    timer = setInterval(() => seekToStep(currentStep + 1), STEP_INTERVAL_MILLISECONDS);
  }

  function renderReplay() {
    const mask = Math.max(0, Number(maskInput.value));
    for (const side of sides) {
      const system = systems[side.querySelector("select").selectedIndex];
      renderSentence(side, system.sentences[sentenceInput.value - 1], mask, separator);
      side.querySelector(".worst").replaceChildren(
        ...system.worst.map(([index, erasedCount]) => createWorstSentenceItem(system, index, erasedCount)));
    }
    sourcePositions = [...new Set(getRows().map((row) => row.sourcePosition))].sort((a, b) => a - b);
    seekToStep(sourcePositions.length);
  }

  function handleKeyDown(event) {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const { top, bottom } = replay.getBoundingClientRect();
    const isBrowserShortcut = event.altKey || event.metaKey || event.target.matches("input, select");
    if (!offset || isBrowserShortcut || bottom < 0 || top > innerHeight) return;
    event.preventDefault();
    stepBy(offset);
  }

  // Start with the first and the last system. In a run's report, the last student is used.
  const studentIndex = systems.findLastIndex((system) => system.name.startsWith("student, "));
  const initialIndices = [0, studentIndex > 0 ? studentIndex : systems.length - 1];
  sides.forEach((side, sideIndex) => {
    const select = side.querySelector("select");
    select.append(...systems.map((system) => new Option(system.name)));
    select.selectedIndex = initialIndices[sideIndex];
  });
  sentenceInput.max = Math.max(...systems.map((system) => system.sentenceCount));
  replay.addEventListener("input", renderReplay);
  playButton.onclick = togglePlayback;
  replay.querySelector(".back").onclick = () => stepBy(-1);
  replay.querySelector(".forward").onclick = () => stepBy(1);
  document.addEventListener("keydown", handleKeyDown);
  // After Back, a browser may restore the controls without firing an input event.
  addEventListener("pageshow", () => setTimeout(renderReplay));
  renderReplay();
}

document.querySelectorAll(".replay").forEach(initializeReplay);
// Expand the collapsed tables, which would otherwise not be printed.
addEventListener("beforeprint", () =>
  document.querySelectorAll(".points").forEach((details) => (details.open = true)));
