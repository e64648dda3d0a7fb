// Scrolls captions one line at a time, limited to reading speed however fast they arrive.
// It models a reader who starts each line once that line is complete and visible.
const READING_CHARACTERS_PER_SECOND = 25;
const CATCH_UP_THRESHOLD_LINES = 6;
const CATCH_UP_SPEED_FACTOR = 1.5;
const MIN_VISIBLE_SECONDS = 1.3;
const CHARACTER_WIDTH_EM = 0.55;

// Return the vertical centre, in viewport coordinates, of the character at `offset` in `span`.
function getCharacterMiddle(span, offset) {
  const range = new Range();
  range.selectNodeContents(span);
  if (offset < span.textContent.length) {
    range.setStart(span.firstChild, offset);
    range.setEnd(span.firstChild, offset + 1);
  }
  const { top, bottom } = range.getBoundingClientRect();
  return (top + bottom) / 2;
}

export class Scroller {
  isAutoScrolling = true; // False while the user has scrolled back.
  linesPerCaptionLine = 1; // 2 if the source is displayed too, which the reader may skip.
  #viewport;
  #content;
  #topLine = 0; // Index of the first visible line.
  #readingPosition = 0; // Fractional number of lines read.
  #lastScrollTop = 0;
  #layoutKey = "";
  #anchor = null; // The first visible character of a caption, as `{caption, offset}`.
  #isAtEnd = true;

  constructor(viewport, content) {
    this.#viewport = viewport;
    this.#content = content;
    new ResizeObserver(() => this.restorePosition()).observe(viewport);
  }

  #measureLayout() {
    const style = getComputedStyle(this.#content);
    const lineHeight = parseFloat(style.lineHeight);
    const charactersPerLine = this.#content.clientWidth / (CHARACTER_WIDTH_EM * parseFloat(style.fontSize));
    const lineCount = Math.round(this.#content.offsetHeight / lineHeight);
    const visibleLines = Math.max(1, Math.floor(this.#viewport.clientHeight / lineHeight + 0.1));
    const contextLines = Math.floor((visibleLines - 1) / 2); // Visible above the reading position.
    const maxTopLine = Math.max(0, lineCount - visibleLines);
    return { lineHeight, lineCount, charactersPerLine, contextLines, maxTopLine };
  }

  get backlogLines() {
    return this.#measureLayout().maxTopLine - this.#topLine;
  }

  #setScrollTop(pixels) {
    this.#viewport.scrollTop = pixels;
    this.#recordPosition();
  }

  // The anchor changes only with the scroll position, so that repeated resizing does not drift.
  #recordPosition() {
    const { scrollTop, scrollHeight, clientHeight } = this.#viewport;
    this.#isAtEnd = this.isAutoScrolling && scrollTop + clientHeight >= scrollHeight - 2;
    if (scrollTop !== this.#lastScrollTop || !this.#anchor?.caption.isConnected) this.#anchor = this.#findAnchor();
    this.#lastScrollTop = scrollTop;
  }

  #findAnchor() {
    const viewportTop = this.#viewport.getBoundingClientRect().top;
    const captions = [...this.#content.querySelectorAll(".caption:not(:empty)")];
    const caption = captions[captions.findLastIndex((span) => span.getBoundingClientRect().bottom < viewportTop) + 1];
    if (!caption) return null;
    let offset = 0;
    while (offset < caption.textContent.length - 1 && getCharacterMiddle(caption, offset) < viewportTop) offset++;
    return { caption, offset };
  }

  // If the layout has changed, scroll to the text that was at the top, or to the end if that was visible.
  restorePosition() {
    const { lineHeight, contextLines, maxTopLine } = this.#measureLayout();
    const layoutKey = [this.#content.clientWidth, this.#viewport.clientHeight, lineHeight, this.linesPerCaptionLine];
    if (String(layoutKey) === this.#layoutKey) return;
    this.#layoutKey = String(layoutKey);
    if (this.#isAtEnd) return this.scrollToEnd();
    const { caption, offset } = this.#anchor ?? {};
    const anchorY = caption ? getCharacterMiddle(caption, offset) - this.#content.getBoundingClientRect().top : 0;
    this.#topLine = Math.max(0, Math.min(Math.floor(anchorY / lineHeight), maxTopLine));
    this.#readingPosition = this.#topLine ? this.#topLine + contextLines : Math.min(this.#readingPosition, contextLines);
    this.#viewport.scrollTop = this.#topLine * lineHeight;
    this.#lastScrollTop = this.#viewport.scrollTop;
  }

  scrollToEnd() {
    const { lineHeight, maxTopLine, contextLines } = this.#measureLayout();
    this.isAutoScrolling = true;
    this.#topLine = maxTopLine;
    this.#readingPosition = maxTopLine && maxTopLine + contextLines;
    this.#setScrollTop(this.#topLine * lineHeight);
  }

  // Remove `element` if it is above the viewport, without moving the visible text. Return whether it was.
  removeIfScrolledOut(element) {
    if (element.getBoundingClientRect().bottom > this.#viewport.getBoundingClientRect().top) return false;
    const { lineHeight, lineCount } = this.#measureLayout();
    const { scrollTop } = this.#viewport;
    element.remove();
    const removedLines = lineCount - this.#measureLayout().lineCount;
    this.#topLine -= removedLines;
    this.#readingPosition -= removedLines;
    this.#setScrollTop(scrollTop - removedLines * lineHeight);
    return true;
  }

  advanceTime(elapsedSeconds) {
    this.restorePosition();
    const { lineHeight, lineCount, charactersPerLine, contextLines, maxTopLine } = this.#measureLayout();
    const { scrollTop, scrollHeight, clientHeight } = this.#viewport;
    if (Math.abs(scrollTop - this.#lastScrollTop) > 1) {
      this.isAutoScrolling = scrollTop + clientHeight > scrollHeight - lineHeight;
      this.#recordPosition();
      this.#readingPosition = Math.round(scrollTop / lineHeight) + contextLines;
    }
    if (!this.isAutoScrolling) return;
    const speedFactor = maxTopLine - this.#topLine > CATCH_UP_THRESHOLD_LINES ? CATCH_UP_SPEED_FACTOR : 1;
    const secondsPerLine = Math.max(
      charactersPerLine / (READING_CHARACTERS_PER_SECOND * speedFactor * this.linesPerCaptionLine),
      MIN_VISIBLE_SECONDS / (contextLines + 1),
    );
    const position = this.#readingPosition + elapsedSeconds / secondsPerLine;
    this.#readingPosition = Math.max(0, Math.min(position, lineCount - 1));
    this.#topLine = Math.max(0, Math.min(Math.floor(this.#readingPosition) - contextLines, maxTopLine));
    this.#setScrollTop(this.#topLine * lineHeight);
  }
}
