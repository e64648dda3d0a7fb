"""Turn one speaker's ASR events into captions: segment, retranslate and apply the policy."""

from collections.abc import Iterable, Iterator, Sequence

from unflicker.decoding.protocol import Translator
from unflicker.formats.asr.event import AsrEvent
from unflicker.formats.text_io import normalize_text
from unflicker.formats.traces.trace import Update
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import STEADY, Policy
from unflicker.streaming.segmenters import AppendOnlySegmenter, State, create_segmenter, replay_log
from unflicker.streaming.sentence_decoder import CaptionJob, SentenceCaptioner, caption_sentences
from unflicker.streaming.terminology import CompiledGlossary
from unflicker.streaming.untranslated import UntranslatedCaptioner
from unflicker.text.language_tags import parse_language

# Bounds the size of a response when the input has no final events.
_MAX_RESPONSE_SENTENCES = 50


class Captioner:
    """Segments a growing transcript into sentences, and retranslates those that changed.

    Any number of captioners may share a translator. `update()` performs a whole step. To skip
    superseded hypotheses or to batch several speakers, call `push_event()` for each event and
    `advance_clock()` at `next_deadline`, and pass `take_jobs()` to `caption_sentences()` whenever
    the decoder is idle.

    Without a `translator`, the captions are in the source language. With `is_recording`, only
    complete sentences are captioned. A new `glossary` applies from the next sentence.
    """

    def __init__(
        self,
        translator: Translator | None,
        policy: Policy = STEADY,
        language: str | None = None,
        keep_scores: bool = False,
        compiled_glossary: CompiledGlossary | None = None,
        is_recording: bool = False,
    ) -> None:
        self.translator, self.policy, self._keep_scores = translator, policy, keep_scores
        self.glossary = compiled_glossary
        self._language = parse_language(language).code if language else None
        self._segmenter = create_segmenter(policy, language, is_recording)
        self._open_sentences: dict[int, SentenceCaptioner | UntranslatedCaptioner] = {}
        # The newest job's text, and its sentence's previous update, until the job is complete.
        self._pending_job: tuple[str, Update] | None = None
        # The latest update of each sentence since the last final response, by sentence id.
        self._latest_updates: dict[int, Update] = {}
        self._response_id = 0

    def update(self, text: str, final: bool = False) -> Update:
        """Caption `text`, the transcript since the last final. The caption is in `display`."""
        self.push_event(AsrEvent(text, final))
        if final:
            self.end_sentence()
        return self.build_response(text, final)

    def push_event(self, event: AsrEvent) -> None:
        self._record_progress()
        self._segmenter.push_event(event)

    @property
    def next_deadline(self) -> float | None:
        """The time on the events' clock at which silence ends the open sentence."""
        return self._segmenter.next_deadline

    def advance_clock(self, now: float) -> None:
        self._record_progress()
        self._segmenter.advance_clock(now)

    def end_sentence(self, time: float | None = None) -> None:
        """Close the open sentence. Events that repeat its words do not caption them again."""
        self._record_progress()
        self._segmenter.end_sentence(time)

    @property
    def is_awaiting_continuation(self) -> bool:
        """Whether the last final was in mid-sentence."""
        segmenter = self._segmenter
        return (
            isinstance(segmenter, AppendOnlySegmenter)
            and segmenter.state is State.AWAITING_CONTINUATION
        )

    def _record_progress(self) -> None:
        """Tell the segmenter which words the newest job is translating, or has committed."""
        if self._pending_job and isinstance(self._segmenter, AppendOnlySegmenter):
            text, previous = self._pending_job
            sentence, committed_count = self._open_sentences[previous.id], None
            if sentence.latest_update is not previous:
                committed_count, self._pending_job = sentence.committed_source_length, None
            self._segmenter.record_progress(previous.id, text, committed_count)

    def build_response(self, text: str, final: bool) -> Update:
        """Translate the backlog, and merge all sentences since the last final response."""
        new_updates = caption_sentences(self.take_jobs())
        self._latest_updates.update((update.id, update) for update in new_updates)
        ids = sorted(self._latest_updates)
        closed_ids = [i for i in ids if i < self.first_open_sentence_id]
        if len(closed_ids) >= _MAX_RESPONSE_SENTENCES and not final:
            ids, final = closed_ids, True
        sentences = [self._latest_updates.pop(i) if final else self._latest_updates[i] for i in ids]
        response = _merge_updates(self._response_id, sentences, final, new_updates)
        self._response_id += final
        # The segmenter may withhold the last words of the open sentence from translation.
        if response.source and not (final or self.glossary) and text.startswith(response.source):
            response.source = normalize_text(text)
        return response

    @property
    def backlog(self) -> int:
        """The number of sentences that await translation."""
        return len(self._segmenter.queue)

    @property
    def first_open_sentence_id(self) -> int:
        """Sentences with a lower id no longer change, once all taken jobs are complete."""
        return self._segmenter.first_open_sentence_id

    def take_jobs(self, max_count: int | None = None) -> list[CaptionJob]:
        """Return a job for each changed sentence. Previously taken jobs must be complete."""
        self._record_progress()
        first_id, self._pending_job = self.first_open_sentence_id, None
        self._open_sentences = {i: c for i, c in self._open_sentences.items() if i >= first_id}
        jobs: list[CaptionJob] = []
        for sentence_id, segment in self._segmenter.take_segments(max_count).items():
            sentence = self._open_sentences.get(sentence_id)
            if not sentence or not sentence.latest_update.display:
                sentence = self._select_captioner(sentence_id, segment)
            self._open_sentences[sentence_id] = sentence
            self._pending_job = segment.text, sentence.latest_update
            jobs.append((sentence, segment))
        return jobs

    def _select_captioner(
        self, sentence_id: int, segment: SourceSegment
    ) -> SentenceCaptioner | UntranslatedCaptioner:
        sentence = self._open_sentences.get(sentence_id)
        if not self.translator or len({segment.language, self._language} - {None}) > 1:
            if isinstance(sentence, UntranslatedCaptioner):
                return sentence
            return self._create_untranslated(Update(sentence_id, "", ""))
        if isinstance(sentence, SentenceCaptioner):
            return sentence
        return SentenceCaptioner(
            self.translator, self.policy, sentence_id, self._keep_scores, self.glossary
        )

    def _create_untranslated(self, previous: Update) -> UntranslatedCaptioner:
        return UntranslatedCaptioner(
            self.translator, self.policy, previous, self.glossary, self._language
        )

    def skip_jobs(self, jobs: Sequence[CaptionJob]) -> list[Update]:
        """Complete `jobs` without the translator. Their sentences continue untranslated."""
        updates = []
        for sentence, segment in jobs:
            if not isinstance(sentence, UntranslatedCaptioner):
                sentence = self._create_untranslated(sentence.latest_update)
                self._open_sentences[sentence.latest_update.id] = sentence
            updates.append(sentence.apply_results(segment, [], 0))
        return updates

    def caption_log(self, log: Iterable[AsrEvent]) -> Iterator[Update]:
        """Caption every event of an ASR log, using the log's timestamps as the clock."""
        for _ in replay_log(log, self._segmenter):
            yield from caption_sentences(self.take_jobs())
            self._record_progress()


def _merge_updates(
    response_id: int, sentences: Sequence[Update], final: bool, new_updates: Sequence[Update]
) -> Update:
    """Concatenate `sentences` into one update, with the total compute time of `new_updates`."""
    source, output, display = (
        " ".join(filter(None, (getattr(sentence, name) for sentence in sentences)))
        for name in ("source", "output", "display")
    )
    merged = Update(response_id, source, output, final, display)
    if nonempty := [sentence for sentence in sentences if sentence.source]:
        merged.start, merged.end = nonempty[0].start, nonempty[-1].end
    if seconds := [u.compute_seconds for u in new_updates if u.compute_seconds is not None]:
        merged.compute_seconds = round(sum(seconds), 5)
    return merged
