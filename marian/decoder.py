"""The Translator that runs `marian decode` in a subprocess, mainly for GPUs."""

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import IO

from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.common.iterables import batched
from unflicker.common.subprocesses import spawn_supervised
from unflicker.decoding.options import Batching, DecodingOptions, Engine, Precision
from unflicker.decoding.protocol import Hypothesis, Request, Result, log_probs_to_features
from unflicker.marian.batch_limit import compute_max_batch_sentences
from unflicker.marian.binary import MarianOptions, build_device_options, format_flags
from unflicker.marian.commands import create_marian_error
from unflicker.models.layout import ModelLayout
from unflicker.models.loader import open_marian_model
from unflicker.models.marian_checkpoint import MarianCheckpoint

_N_BEST_SEPARATOR = " ||| "
_WRITER_JOIN_TIMEOUT_SECONDS = 5
# Marian does not number its output lines, but translates an empty line to an empty line. This many
# empty lines follow each block of sources, so a missing or extra line shows at the block's end.
_DELIMITER_LINE_COUNT = 8
_CPU_WORKSPACE_MB = 256
_GPU_WORKSPACE_MB_PER_TOKEN = 0.8

# The writer thread reports the size of each block, then None at the end, or its exception.
_BlockSizes = SimpleQueue[int | Exception | None]


def build_decoder_options(
    layout: ModelLayout,
    devices: Devices,
    precision: Precision,
    decoding: DecodingOptions,
    batching: Batching,
    return_scores: bool = False,
) -> MarianOptions:
    """Return options with which Marian runs in the model directory, on subword tokens."""
    n_best = return_scores or decoding.n_best > 1
    gpu_workspace_mb = round(_GPU_WORKSPACE_MB_PER_TOKEN * batching.max_tokens)
    options: MarianOptions = {
        "models": layout.weights_file,
        "vocabs": list(layout.marian_vocabularies),
        "no-spm-encode": True,
        "no-spm-decode": True,
        "beam-size": decoding.beam,
        "normalize": decoding.normalize,
        "max-length-factor": decoding.max_length_factor,
        "n-best": n_best,
        "word-scores": return_scores,
        "skip-cost": decoding.beam == 1 and not n_best,
        "mini-batch-words": batching.max_tokens,
        # Marian reads and sorts mini-batch x maxi-batch lines: exactly one block and its delimiter.
        "mini-batch": 1,
        "maxi-batch": batching.sort_window + _DELIMITER_LINE_COUNT,
        "maxi-batch-sort": "src",
        "workspace": max(_CPU_WORKSPACE_MB, gpu_workspace_mb if devices.gpus else 0),
        "log-level": "warn",
        "quiet-translation": True,
    }
    if precision is Precision.INT8:
        options |= {"fp16": True} if devices.gpus else {"optimize": True, "gemm-type": "packed8"}
    # Use one worker: Marian's decoding threads race for graphs, and crash if two get the same.
    return options | build_device_options(Devices(devices.gpus[:1]))


class MarianTranslator:
    """Each call of `search` streams its requests through one Marian process on one device.

    On GPUs, int8 means fp16. Hypotheses have scores only with `return_scores` or in an n-best
    list. `extra_options` override the Marian options.
    """

    capabilities = Engine.MARIAN.capabilities

    def __init__(
        self,
        model: Path | str,
        marian: Sequence[str],
        devices: Devices,
        precision: Precision = Precision.FP32,
        *,
        source_prefix: str = "",
        languages: Sequence[str] = (),
        batching: Batching | None = None,
        return_scores: bool = False,
        extra_options: MarianOptions | None = None,
    ) -> None:
        self._checkpoint = open_marian_model(model)
        self.vocabulary = self._checkpoint.load_vocabulary(source_prefix, languages)
        if not self._checkpoint.is_marian_readable:
            # The converted copy is deleted when this translator is garbage-collected.
            self._temporary_directory = tempfile.TemporaryDirectory()
            self._checkpoint.copy_to(Path(self._temporary_directory.name))
            self._checkpoint = MarianCheckpoint(self._temporary_directory.name)
        self._marian_command, self._has_scores = marian, return_scores
        self._devices, self._precision = devices, precision
        self._batching = batching or Batching.for_devices(devices)
        self._extra_options = extra_options or {}

    def search(self, requests: Iterable[Request], options: DecodingOptions) -> Iterator[Result]:
        """Yield a result only once its alignment with its request is verified."""
        if options.beta:
            raise InputError("Marian has no biased beam search. Use --engine native or --beta 0.")
        marian_options = build_decoder_options(
            self._checkpoint.layout,
            self._devices,
            self._precision,
            options,
            self._limit_batching(options.beam),
            self._has_scores,
        )
        command = [
            *self._marian_command,
            "decode",
            *format_flags(marian_options | self._extra_options),
        ]
        with (
            tempfile.TemporaryFile() as stderr,
            # Exits after Marian, whose exit stops the writer unless that is blocked on `requests`.
            ExitStack() as writer_cleanup,
            spawn_supervised(
                command,
                directory=self._checkpoint.path,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
            ) as process,
        ):
            # The writer owns the pipe: a file is not safe to close from two threads.
            pipe, process.stdin = process.stdin, None
            block_sizes: _BlockSizes = SimpleQueue()
            writer = Thread(
                target=self._write_blocks, args=(requests, pipe, block_sizes), daemon=True
            )
            writer.start()
            writer_cleanup.callback(writer.join, _WRITER_JOIN_TIMEOUT_SECONDS)

            def check_exit_status() -> None:
                if exit_status := process.wait():
                    stderr.seek(0)
                    raise create_marian_error(
                        exit_status, stderr.read().decode(errors="replace").splitlines()
                    )

            assert process.stdout
            yield from self._read_blocks(
                process.stdout,
                block_sizes,
                options,
                bool(marian_options["n-best"]),
                check_exit_status,
            )

    def _limit_batching(self, beam: int) -> Batching:
        """Marian limits only a batch's tokens. A sentence has at least 2, and a delimiter 1."""
        max_sentences = compute_max_batch_sentences(beam, len(self.vocabulary.target))
        max_tokens = max(1, 2 * (max_sentences - _DELIMITER_LINE_COUNT))
        return replace(self._batching, max_tokens=min(self._batching.max_tokens, max_tokens))

    def _write_blocks(
        self, requests: Iterable[Request], pipe: IO[str], block_sizes: _BlockSizes
    ) -> None:
        """Run in a thread, because Marian reads ahead before it writes any output."""
        to_pieces = self.vocabulary.source.to_pieces
        try:
            with suppress(BrokenPipeError), pipe:
                for block in batched(requests, self._batching.sort_window):
                    if any(request.forced_prefix_length for request in block):
                        raise InputError(
                            "Marian does not support forced decoding of committed words. Use "
                            "--engine native or ctranslate2, or --policy paper with --beta 0."
                        )
                    block_sizes.put(len(block))
                    lines = [" ".join(to_pieces(request.source)) for request in block]
                    pipe.write("\n".join(lines) + "\n" * (1 + _DELIMITER_LINE_COUNT))
                    pipe.flush()
            block_sizes.put(None)
        except Exception as error:
            block_sizes.put(error)

    def _read_blocks(
        self,
        stdout: IO[str],
        block_sizes: _BlockSizes,
        options: DecodingOptions,
        is_n_best: bool,
        check_exit_status: Callable[[], None],
    ) -> Iterator[Result]:
        lines_per_source = options.beam if is_n_best else 1
        unverified: list[Result] = []
        verified_count = 0

        def create_alignment_error() -> UnflickerError:
            return UnflickerError(
                f"Marian omitted or added an output line after line {verified_count:,} of its "
                "input, so the output is not aligned with the input."
            )

        for block_size in iter(block_sizes.get, None):
            if isinstance(block_size, Exception):
                raise block_size
            expected_count = (block_size + _DELIMITER_LINE_COUNT) * lines_per_source
            lines = list(islice(stdout, expected_count))
            if len(lines) < expected_count or not lines[-1].endswith("\n"):
                check_exit_status()
                raise create_alignment_error()
            end = block_size * lines_per_source
            if any(self._parse_hypothesis(line, is_n_best).tokens for line in lines[end:]):
                raise create_alignment_error()
            unverified += [
                Result(
                    [
                        self._parse_hypothesis(line, is_n_best)
                        for line in lines[start : start + options.n_best]
                    ]
                )
                for start in range(0, end, lines_per_source)
            ]
            # An empty last line may be a shifted delimiter, so wait for a later block or the exit.
            if self._parse_hypothesis(lines[end - 1], is_n_best).tokens:
                yield from unverified
                verified_count, unverified = verified_count + len(unverified), []
        has_extra_output = bool(stdout.read())
        check_exit_status()
        if has_extra_output:
            raise create_alignment_error()
        yield from unverified

    def _parse_hypothesis(self, line: str, is_n_best: bool) -> Hypothesis:
        if not is_n_best:
            return Hypothesis(self.vocabulary.target.to_ids(line.split()))
        # The text is not escaped and may contain the separator, so split from both ends.
        text, *scores = line.split(_N_BEST_SEPARATOR, 1)[1].rsplit(
            _N_BEST_SEPARATOR, 3 if self._has_scores else 2
        )
        log_probs = list(map(float, scores[0].split()[1:])) if self._has_scores else []
        return Hypothesis(
            self.vocabulary.target.to_ids(text.split()),
            log_probs_to_features(log_probs),
            float(scores[-1]),
        )
