"""The retranslation step that simulation and live captioning share."""

import time
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import (
    Translation,
    TranslationJob,
    build_omission_job,
    run_omission_jobs,
    run_translation_jobs,
)
from unflicker.formats.traces.trace import Update
from unflicker.streaming.append_only import AppendOnlyCaption, CommitCandidate
from unflicker.streaming.guards import SentenceGuards
from unflicker.streaming.hypothesis_buffer import SourceSegment
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.policies.rules import DynamicMaskRule
from unflicker.streaming.probe import SCORING_OPTIONS
from unflicker.streaming.revisable import RevisableCaption
from unflicker.streaming.terminology import CompiledGlossary, SentenceTerminology

if TYPE_CHECKING:
    from unflicker.streaming.untranslated import UntranslatedCaptioner


def create_update(
    sentence_id: int, source: str, segment: SourceSegment, compute_seconds: float
) -> Update:
    """Return an update that has the properties of `segment`, and no output yet."""
    return Update(
        sentence_id,
        source,
        "",
        segment.final,
        time=segment.time,
        word_arrival_times=segment.word_arrival_times,
        lookahead_word_count=segment.lookahead_word_count or None,
        start=segment.start,
        end=segment.end,
        compute_seconds=None if segment.time is None else round(compute_seconds, 5),
        corrects=segment.corrects,
        speaker=segment.speaker,
        new_speaker=segment.new_speaker,
    )


class SentenceCaptioner:
    """Captions one sentence. A step is `build_requests()`, decoding, then `apply_results()`.

    With `keep_scores`, updates include the word scores that are needed to replay a learned rule.
    """

    def __init__(
        self,
        translator: Translator,
        policy: Policy,
        sentence_id: int,
        keep_scores: bool = False,
        compiled_glossary: CompiledGlossary | None = None,
    ) -> None:
        self.translator, self.policy, self._keep_scores = translator, policy, keep_scores
        caption_class = AppendOnlyCaption if policy.append_only else RevisableCaption
        self._caption = caption_class(
            translator.vocabulary, policy, keep_scores or policy.needs_scores
        )
        self._terminology = SentenceTerminology(compiled_glossary) if compiled_glossary else None
        self._guards = SentenceGuards(translator, policy.append_only) if policy.guards else None
        self._model_input = ""  # The latest source text, with the glossary and the guards applied.
        self._has_commits = False
        self.latest_update = Update(sentence_id, "", "", display="")

    @property
    def committed_source_length(self) -> int:
        """The estimated number of source units whose translation is committed."""
        # The caption counts the model's input, in which a number or a term is one word.
        ratio = (self.latest_update.source.count(" ") + 1) / (self._model_input.count(" ") + 1)
        return round(self._caption.committed_source_length * ratio)

    @property
    def commit_candidate(self) -> CommitCandidate | None:
        """What an append-only policy could have committed at the latest update."""
        return self._caption.commit_candidate

    def build_requests(self, segment: SourceSegment) -> list[TranslationJob]:
        """Return a job for `segment`, followed by one for each probe of a dynamic mask."""
        rule = self.policy.display
        continuations = (
            rule.continuations if isinstance(rule, DynamicMaskRule) and not segment.final else ()
        )
        self._model_input = segment.text
        if terminology := self._terminology:
            self._model_input = terminology.build_model_input(segment.text, segment.final)
        if not self._guards:
            return self._caption.build_requests(self._model_input, continuations)
        self._model_input = self._guards.convert_numbers(self._model_input, segment.final)
        job, *probes = self._caption.build_requests(self._model_input, continuations)
        return [self._guards.request_attention(job, segment.final), *probes]

    def build_omission_job(
        self, segment: SourceSegment, translation: Translation
    ) -> TranslationJob | None:
        """Return a job whose result replaces `translation`, if that is final and omits words."""
        if not (self._guards and segment.final):
            return None
        return build_omission_job(self.translator.vocabulary, translation, self._has_commits)

    def build_probe_job(
        self, segment: SourceSegment, translation: Translation
    ) -> TranslationJob | None:
        """Return a job that scores a partial `translation` under `Policy.probe_continuation`."""
        if segment.final or not isinstance(self._caption, AppendOnlyCaption):
            return None
        return self._caption.build_probe_job(translation, segment)

    def apply_results(
        self, segment: SourceSegment, translations: Sequence[Translation], compute_seconds: float
    ) -> Update:
        """Return the update for `segment`, given a translation per job of `build_requests()`."""
        # A revisable rule counts spoken words, as it does when it is replayed on the trace.
        source = self._model_input if self.policy.append_only else segment.text
        update = create_update(self.latest_update.id, source, segment, compute_seconds)
        update = self._caption.apply_results(update, translations, segment.unit)
        update.source = segment.text
        self._has_commits = self.policy.append_only and bool(update.display)
        if not self._keep_scores:
            update.scores = None
        if terminology := self._terminology:
            output, display = update.output, update.display or ""
            if segment.final:
                output, display = map(terminology.append_missing_terms, (output, display))
            update.source = terminology.glossary.apply_to_transcript(segment.text, segment.final)
            update.output = terminology.restore_terms(output, True)
            update.display = terminology.restore_terms(display, segment.final)
            update.probe_translations = None  # They contain placeholders and unmasked words.
        self.latest_update = update
        return update


CaptionJob = tuple["SentenceCaptioner | UntranslatedCaptioner", SourceSegment]


def caption_sentences(jobs: Sequence[CaptionJob]) -> list[Update]:
    """Run one step for each of `jobs` in a single batch.

    If the engine raises an exception, no caption has changed, and `jobs` can be retried.
    """
    if not jobs:
        return []
    translator, policy = jobs[0][0].translator, jobs[0][0].policy
    if any((c.translator, c.policy) != (translator, policy) for c, _ in jobs):
        raise ValueError("all `jobs` must have the same translator and policy")
    if not translator:
        return [captioner.apply_results(segment, [], 0) for captioner, segment in jobs]
    start_time = time.perf_counter()
    requests = [captioner.build_requests(segment) for captioner, segment in jobs]
    # Decode the whole batch before any result is applied.
    results = iter(list(run_translation_jobs(translator, chain.from_iterable(requests), policy)))
    translations = [list(islice(results, len(job_requests))) for job_requests in requests]
    unchecked_indices: Iterable[int] = range(len(jobs))
    while omission_jobs := {
        index: job
        for index in unchecked_indices
        if isinstance(captioner := jobs[index][0], SentenceCaptioner)
        and (job := captioner.build_omission_job(jobs[index][1], translations[index][0]))
    }:
        completed = run_omission_jobs(translator, omission_jobs.values(), policy)
        for index, translation in zip(omission_jobs, completed, strict=True):
            translations[index] = [translation]
        unchecked_indices = omission_jobs
    if policy.probe_continuation:
        probe_jobs = {
            index: job
            for index, (captioner, segment) in enumerate(jobs)
            if isinstance(captioner, SentenceCaptioner)
            and (job := captioner.build_probe_job(segment, translations[index][0]))
        }
        scored = run_translation_jobs(translator, probe_jobs.values(), SCORING_OPTIONS)
        for index, translation in zip(probe_jobs, scored, strict=True):
            translations[index].append(translation)
    seconds_per_job = (time.perf_counter() - start_time) / len(jobs)
    return [
        captioner.apply_results(segment, job_translations, seconds_per_job)
        for (captioner, segment), job_translations in zip(jobs, translations, strict=True)
    ]
