"""The public `Model` class, which translates, captions, simulates and tunes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, parse_enum
from unflicker.common.iterables import to_text_iterable
from unflicker.common.progress import Progress
from unflicker.decoding.options import DEFAULT_BEAM, DecodingOptions, Precision
from unflicker.decoding.protocol import Translator
from unflicker.decoding.translate import Translation, translate_texts
from unflicker.formats.asr.event import AsrEvent, AsrFormat
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.parallel import Corpus
from unflicker.formats.corpus.reader import CorpusSide, read_side, require_table
from unflicker.formats.text_io import normalize_text
from unflicker.text.language_tags import LanguageTag, is_same_language, parse_language
from unflicker.text.tokenization import Unit

# These modules are imported lazily, to shorten the time to the first translation.
if TYPE_CHECKING:
    from unflicker.api.keywords import DecodingKeywords, PolicyKeywords, SimulationKeywords
    from unflicker.api.subtitle_translation import SubtitleSummary
    from unflicker.asr.config import AsrConfig
    from unflicker.asr.sources import AudioInput
    from unflicker.formats.traces.trace import Sentence, Trace, Update
    from unflicker.streaming.captioner import Captioner
    from unflicker.streaming.policies.config import Policy
    from unflicker.streaming.simulator import SimulationSource
    from unflicker.streaming.terminology import CompiledGlossary
    from unflicker.tuning.tune import TuningResult

# Lines of text, the path of a text file, or None for standard input.
Lines = Iterable[str] | Path | str | None


@dataclass(frozen=True)
class Model:
    """A translation model loaded with an engine. It is safe to share between threads."""

    translator: Translator
    name: str
    directory: Path
    precision: Precision
    languages: tuple[str, ...] = ()  # The source and target labels, as they were passed or stored.
    devices: Devices = field(default_factory=Devices)

    @property
    def source_language(self) -> LanguageTag | None:
        return parse_language(self.languages[0]) if self.languages else None

    @property
    def target_language(self) -> LanguageTag | None:
        return parse_language(self.languages[1]) if self.languages else None

    @overload
    def translate(
        self,
        text: str,
        *,
        by_sentence: bool = True,
        guards: bool = True,
        **options: "Unpack[DecodingKeywords]",
    ) -> Translation: ...
    @overload
    def translate(
        self,
        text: list[str],
        *,
        by_sentence: bool = True,
        guards: bool = True,
        **options: "Unpack[DecodingKeywords]",
    ) -> list[Translation]: ...
    def translate(
        self,
        text: Iterable[str],
        *,
        by_sentence: bool = True,
        guards: bool = True,
        **options: "Unpack[DecodingKeywords]",
    ) -> Translation | list[Translation]:
        """Translate a string, or each string of a list.

        With `by_sentence=False`, a text is decoded whole instead of being split into sentences.
        With `guards=False`, numbers are not converted to digits and omissions are not translated.
        """
        translations = list(
            self.translate_each(text, by_sentence=by_sentence, guards=guards, **options)
        )
        return translations[0] if isinstance(text, str) else translations

    def translate_each(
        self,
        texts: Iterable[str],
        *,
        by_sentence: bool = True,
        guards: bool = True,
        **options: "Unpack[DecodingKeywords]",
    ) -> Iterator[Translation]:
        """Translate a stream of any length, in order and in bounded memory."""
        return translate_texts(
            self.translator,
            map(normalize_text, to_text_iterable(texts)),
            _build_decoding_options(options),
            by_sentence=by_sentence,
            guards=guards,
        )

    def translate_subtitles(
        self,
        source: Path | str,
        output: Path | str,
        *,
        encoding: str = "utf-8",
        guards: bool = True,
        **options: "Unpack[DecodingKeywords]",
    ) -> "SubtitleSummary":
        """Translate an SRT or WebVTT file, keeping its cues. Extensions select the formats."""
        from unflicker.api.subtitle_translation import translate_subtitles

        return translate_subtitles(
            self.translator,
            Path(source),
            Path(output),
            _build_decoding_options(options),
            self.languages,
            ReadOptions(encoding).encoding,
            guards,
        )

    def captioner(
        self,
        policy: "Policy | Path | str | None" = None,
        glossary: "CompiledGlossary | Path | str | None" = None,
        **overrides: "Unpack[PolicyKeywords]",
    ) -> "Captioner":
        """Create a captioner for one speaker. `policy` defaults to the model's, or to steady."""
        from unflicker.streaming.captioner import Captioner

        if isinstance(glossary, Path | str):
            glossary = self.compile_glossary(glossary)
        policy = self.resolve_policy(policy, **overrides)
        return Captioner(self.translator, policy, self.source_language, compiled_glossary=glossary)

    def caption_audio(
        self,
        audio: "AudioInput",
        recogniser: Path | str | None = None,
        *,
        policy: "Policy | Path | str | None" = None,
        glossary: "CompiledGlossary | Path | str | None" = None,
        audio_track: int | None = None,
        spoken_language: str = "auto",
        **overrides: "Unpack[PolicyKeywords]",
    ) -> Iterator["Update"]:
        """Yield an update for each change of a sentence's caption, as `unflicker stream` does.

        `audio` is a path, a URL, "mic", or mono samples at 16 kHz in one array or in chunks.
        A file, an array or a list is a recording, which is translated in whole sentences.
        Closing the iterator stops the transcription. Warnings go to the `unflicker` logger.
        """
        from unflicker.streaming.captioner import Captioner
        from unflicker.streaming.event_reader import BufferedEventReader, stream_updates

        if isinstance(glossary, Path | str):
            glossary = self.compile_glossary(glossary)
        policy = self.resolve_policy(policy, **overrides)
        config = self.configure_asr(recogniser, spoken_language, glossary)
        with config.open_worker(
            audio, logging.getLogger("unflicker").warning, audio_track
        ) as worker:
            captioner = Captioner(
                self.translator,
                policy,
                self.source_language,
                compiled_glossary=glossary,
                is_recording=worker.source.is_file,
            )
            for [updates] in stream_updates([captioner], BufferedEventReader(worker)):
                yield from updates

    def configure_asr(
        self,
        recogniser: Path | str | None,
        spoken_language: str = "auto",
        glossary: "CompiledGlossary | None" = None,
    ) -> "AsrConfig":
        """Return the settings for transcribing speech that this model will translate."""
        from unflicker.asr.config import AsrConfig

        hotwords = glossary.hotwords if glossary else ()
        return AsrConfig(recogniser, self.devices, self.source_language, spoken_language, hotwords)

    def compile_glossary(self, glossary: Path | str) -> "CompiledGlossary":
        """Compile a glossary file for this model. Any number of captioners can share the result."""
        from unflicker.formats.glossary import read_glossary
        from unflicker.streaming.terminology import CompiledGlossary

        return CompiledGlossary(read_glossary(glossary), self.target_language, self.translator)

    def resolve_policy(
        self,
        policy: "Policy | Path | str | None" = None,
        for_speech: bool = True,
        **overrides: "Unpack[PolicyKeywords]",
    ) -> "Policy":
        """Return `policy`, which may be a name or a file path, with `overrides` applied.

        If `for_speech`, the default is the model's policy.json or steady. Otherwise it is paper.
        """
        from unflicker.streaming.policies.config import resolve_policy

        policy = resolve_policy(policy, self.directory if for_speech else None, **overrides)
        if not all(map(is_same_language, policy.languages, self.languages)):
            raise InputError(
                f"the policy was tuned for {','.join(policy.languages)}, but the model is loaded "
                f"for {','.join(self.languages)}. Tune a new policy, or use --policy steady."
            )
        return policy

    def _read_corpus(
        self, sentences: Lines, references: Lines, encoding: str, columns: str | None
    ) -> tuple[list[str], list[str] | None]:
        read_options = ReadOptions.from_flags(encoding, self.languages, columns)
        source_path, target_path = (
            Path(x) if isinstance(x, Path | str) else None for x in (sentences, references)
        )
        require_table(read_options, [source_path, target_path])
        if source_path and target_path:
            Corpus(source_path, target_path, read_options).require_two_sides()

        def read_lines(lines: Lines, path: Path | None, side: CorpusSide) -> list[str]:
            if lines is None or isinstance(lines, Path | str):
                return list(read_side(path, side, read_options))
            return list(map(normalize_text, lines))

        if references is not None:
            references = read_lines(references, target_path, CorpusSide.TARGET)
        return read_lines(sentences, source_path, CorpusSide.SOURCE), references

    def _start_simulation(
        self,
        sentences: Lines,
        policy: "Policy | Path | str | None",
        *,
        format: str | None = None,
        scores: bool = True,
        encoding: str = "utf-8",
        columns: str | None = None,
        progress: Progress | None = None,
        **overrides: "Unpack[PolicyKeywords]",
    ) -> tuple[Iterator["Sentence"], dict[str, Any]]:
        """Return an iterator over the sentences of the trace, and the trace's header."""
        from unflicker.streaming.simulator import (
            build_trace_header,
            simulate_log,
            simulate_sentences,
        )

        policy = self.resolve_policy(policy, for_speech=bool(format), **overrides)
        header = build_trace_header(self.name, self.precision, policy)
        if format:
            log = _read_asr_log(sentences, format, encoding, columns)
            language = self.source_language
            return simulate_log(self.translator, log, policy, language, scores, progress), header
        lines, _ = self._read_corpus(sentences, None, encoding, columns)
        return simulate_sentences(self.translator, lines, policy, scores, progress), header

    def simulate(
        self,
        sentences: Lines,
        policy: "Policy | Path | str | None" = None,
        **options: "Unpack[SimulationKeywords]",
    ) -> "Trace":
        """Re-translate each of `sentences` after every word, and return the trace.

        A string for `sentences` is a file path. With `format`, that file is an ASR log.
        """
        from unflicker.formats.traces.trace import Trace

        simulated, header = self._start_simulation(sentences, policy, **options)
        return Trace(list(simulated), header)

    def simulate_into(
        self,
        path: Path | str | None,
        sentences: Lines,
        policy: "Policy | Path | str | None" = None,
        **options: "Unpack[SimulationKeywords]",
    ) -> None:
        """Like `simulate`, but stream the trace to `path`, or to standard output if it is None."""
        from unflicker.formats.traces.trace import write_trace

        simulated, header = self._start_simulation(sentences, policy, **options)
        write_trace(None if path is None else Path(path), chain.from_iterable(simulated), header)

    def tune(
        self,
        sentences: Lines,
        references: Lines = None,
        *,
        max_flicker: float | None = None,
        max_lag: float | None = None,
        max_lag_seconds: float | None = None,
        max_bleu_loss: float = 0.3,
        format: str | None = None,
        unit: str = Unit.WORDS,
        beam: int = DEFAULT_BEAM,
        seed: int = 1,
        encoding: str = "utf-8",
        columns: str | None = None,
        progress: Progress | None = None,
    ) -> "TuningResult":
        """Find the best policy within one of `max_flicker`, `max_lag` and `max_lag_seconds`.

        The keywords are the options of `unflicker tune`. A string for `sentences` or `references`
        is a file path. Raise InputError if no policy satisfies the constraints.
        """
        from unflicker.streaming.policies.config import STEADY, Policy
        from unflicker.streaming.segmenters import create_segmenter, segment_log
        from unflicker.tuning.boundary_lookahead import choose_boundary_lookahead
        from unflicker.tuning.constraints import TuningConstraints
        from unflicker.tuning.tune import tune_policy

        constraints = TuningConstraints(max_flicker, max_lag, max_lag_seconds, max_bleu_loss)
        base = Policy(beam, unit=parse_enum("unit", unit, Unit).display_unit)
        sources: Sequence[SimulationSource]
        if format:
            if references:
                raise InputError(
                    "--reference cannot be used with --format: "
                    "the sentences of an ASR log are not aligned with reference lines."
                )
            log = _read_asr_log(sentences, format, encoding, columns)
            if not constraints.is_append_only:
                base = replace(base, settle_words=choose_boundary_lookahead(log, constraints))
            segmenter = create_segmenter(
                STEADY if constraints.is_append_only else base, self.source_language
            )
            sources, targets = segment_log(log, segmenter), None
        else:
            sources, targets = self._read_corpus(sentences, references, encoding, columns)
        result = tune_policy(self.translator, sources, constraints, targets, base, seed, progress)
        if result.nearest_feasible_limit is not None:
            raise InputError(
                f"no policy satisfies {constraints.option_name} {constraints.limit:g} with "
                f"--max-bleu-loss {max_bleu_loss:g}. "
                f"The nearest possible is {constraints.option_name} "
                f"{result.nearest_feasible_limit:g}."
            )
        return result


def _build_decoding_options(keywords: "DecodingKeywords") -> DecodingOptions:
    fields: dict[str, Any] = {name: value for name, value in keywords.items() if value is not None}
    return DecodingOptions(**fields)


def _read_asr_log(path: Lines, format: str, encoding: str, columns: str | None) -> list[AsrEvent]:
    from unflicker.formats.asr.reader import read_asr_events

    if path is not None and not isinstance(path, Path | str):
        raise InputError(f"with format={format!r}, sentences must be the path of an ASR log.")
    if columns:
        raise InputError("--columns is for tables, and cannot be used with an ASR log.")
    asr_format = parse_enum("format", format, AsrFormat)
    path = None if path is None else Path(path)
    return list(read_asr_events(path, asr_format, ReadOptions(encoding).encoding))
