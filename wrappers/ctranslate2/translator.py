"""The Translator that runs CTranslate2. Models in other formats are converted on loading."""

import ctypes
import tempfile
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unflicker.common import extras
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.decoding.options import Batching, DecodingOptions, Engine, Precision
from unflicker.decoding.protocol import (
    Hypothesis,
    Request,
    Result,
    log_probs_to_features,
    search_in_batches,
)
from unflicker.decoding.translate import compute_search_length_limit
from unflicker.marian.batch_limit import compute_max_batch_sentences
from unflicker.models.hf_checkpoint import get_t5_task_prefixes
from unflicker.models.hub import find_model
from unflicker.models.language_pair import read_stored_direction
from unflicker.models.layout import (
    CONFIG_NAME,
    find_spm_files,
    is_ctranslate2_model,
    list_ctranslate2_vocabularies,
)
from unflicker.models.loader import open_model
from unflicker.models.tensor_io import read_json
from unflicker.models.vocabulary import SubwordTokenizer, Tokens, Vocabulary
from unflicker.wrappers.ctranslate2.converter import convert_to_ctranslate2

_CUBLAS_LIBRARY = "libcublas.so.12"


def try_load_cublas() -> bool:
    """Load cuBLAS if possible. CTranslate2 neither bundles it nor finds the pip package's copy."""
    nvidia = find_spec("nvidia")
    package_directories = (nvidia and nvidia.submodule_search_locations) or ()
    for library in (
        _CUBLAS_LIBRARY,
        *(f"{directory}/cublas/lib/{_CUBLAS_LIBRARY}" for directory in package_directories),
    ):
        with suppress(OSError):
            ctypes.CDLL(library)
            return True
    return False


def require_cublas() -> None:
    if not try_load_cublas():
        raise InputError(
            f"on a GPU, CTranslate2 needs {_CUBLAS_LIBRARY}. "
            "Run `pip install nvidia-cublas-cu12`, or pass --devices cpu."
        )


def _load_tokenizer(directory: Path, spm_name: str, side: str) -> SubwordTokenizer:
    paths = {path.stem: path for path in list_ctranslate2_vocabularies(directory)}
    if not (path := paths.get(f"{side}_vocabulary") or paths.get("shared_vocabulary")):
        raise InputError(f"{directory} has no shared_vocabulary.json. Convert the model again.")
    if path.suffix == ".json":
        return SubwordTokenizer(directory / spm_name, list(map(str, read_json(path, list))))
    # A piece may be a byte order mark or a line separator, so this is not read as a text file.
    text = path.read_bytes().decode(errors="replace")
    line_end = "\r\n" if text.count("\r\n") == text.count("\n") else "\n"
    return SubwordTokenizer(directory / spm_name, text.removesuffix(line_end).split(line_end))


def load_vocabulary(directory: Path, source_prefix: str, languages: Sequence[str]) -> Vocabulary:
    if (spm_files := find_spm_files(directory)) is None:
        raise InputError(
            f"{directory} needs the model's SentencePiece file (spiece.model, or source.spm and "
            "target.spm). Copy it there, or convert with --copy_files."
        )
    source, target = map(_load_tokenizer, (directory, directory), spm_files, ("source", "target"))
    config = read_json(directory / CONFIG_NAME)
    is_marian = spm_files[0].endswith(".spm")  # The other families use .model.
    return Vocabulary(
        source,
        target,
        source_prefix,
        languages,
        stored_direction=read_stored_direction(directory),
        task_prefixes=get_t5_task_prefixes(config) if "<extra_id_0>" in source else None,
        start_token=None
        if is_marian
        else target.to_ids([config.get("decoder_start_token", "")])[0],
    )


def select_compute_type(precision: Precision, gpus: Sequence[int], is_marian: bool) -> str:
    """Return CTranslate2's compute type. Only Marian models use float16, which T5 overflows."""
    import ctranslate2

    if precision is Precision.FP32 or not gpus:
        return "int8" if precision is Precision.INT8 else "float32"
    half_type = "float16" if is_marian else "bfloat16"
    return (
        half_type
        if half_type in ctranslate2.get_supported_compute_types("cuda", gpus[0])
        else "float32"
    )


def _select_target_prefix(request: Request, options: DecodingOptions) -> tuple[Tokens, bool]:
    """Return the target prefix of `request`, and whether it is forced instead of biased.

    CTranslate2 cannot force one part of a prefix and bias the rest, so forcing takes precedence.
    """
    if options.beta == 1:
        return request.bias_tokens, True
    if request.forced_prefix_length or not (options.beta and request.bias_tokens):
        return request.bias_tokens[: request.forced_prefix_length], True
    return request.bias_tokens, False


def _group_by_length(
    requests: Iterable[Request], max_tokens: int, max_sentences: int
) -> Iterator[list[Request]]:
    """Yield batches of at most `max_tokens` padded source tokens, longest sources first."""
    sorted_requests = sorted(requests, key=lambda request: -len(request.source))
    start = 0
    while start < len(sorted_requests):
        padded_length = len(sorted_requests[start].source) + 1
        batch_size = max(1, min(max_tokens // padded_length, max_sentences))
        yield sorted_requests[start : start + batch_size]
        start += batch_size


class CTranslate2Translator:
    """Above beam 1 the output may differ from Marian's: beam refilling and the bias differ.

    One beta applies to all tokens. With `parallel_batches` each thread decodes its own batch,
    which maximizes throughput. Otherwise all threads work on one batch.
    """

    capabilities = Engine.CTRANSLATE2.capabilities

    def __init__(
        self,
        model: Path | str,
        devices: Devices,
        precision: Precision = Precision.INT8,
        *,
        source_prefix: str = "",
        languages: Sequence[str] = (),
        batching: Batching | None = None,
        parallel_batches: bool = True,
    ) -> None:
        extras.CTRANSLATE2.require()
        import ctranslate2

        gpus, directory = list(devices.gpus), find_model(model)
        if gpus:
            require_cublas()
        self.batching = batching or Batching.for_devices(devices)
        with tempfile.TemporaryDirectory() as temporary_directory:
            if is_ctranslate2_model(directory):
                self.vocabulary = load_vocabulary(directory, source_prefix, languages)
            else:
                checkpoint, directory = open_model(directory), Path(temporary_directory, "model")
                self.vocabulary = checkpoint.load_vocabulary(source_prefix, languages)
                convert_to_ctranslate2(checkpoint, directory, Precision.FP32 if gpus else precision)
            adds_source_eos = read_json(directory / CONFIG_NAME).get("add_source_eos")
            self._source_suffix = () if adds_source_eos else (self.vocabulary.source.end_token,)
            try:
                self._engine = ctranslate2.Translator(
                    str(directory),
                    device="cuda" if gpus else "cpu",
                    device_index=gpus or 0,
                    compute_type=select_compute_type(
                        precision, gpus, self.vocabulary.start_token is None
                    ),
                    inter_threads=devices.threads if parallel_batches and not gpus else 1,
                    intra_threads=1 if parallel_batches else devices.threads,
                )
            except (RuntimeError, ValueError) as error:
                raise InputError(f"CTranslate2 cannot load {model}: {error}") from None

    def search(self, requests: Iterable[Request], options: DecodingOptions) -> Iterator[Result]:
        if options.shown_beta is not None:
            raise InputError(
                "shown_beta requires the native engine. Tune a policy for --engine ctranslate2."
            )

        def search_batch(batch: list[Request]) -> list[Result]:
            try:
                return list(self._search_batch(batch, options))
            except RuntimeError as error:
                raise UnflickerError(f"CTranslate2 failed: {error}") from None

        return search_in_batches(requests, self.batching.sort_window, search_batch)

    def _get_source_pieces(self, request: Request) -> list[str]:
        return self.vocabulary.source.to_pieces(request.source + self._source_suffix)

    def _translate_with_prefixes(
        self,
        prefixes: dict[Request, Tokens],
        options: DecodingOptions,
        is_forced: bool,
        suppressed_tokens: Set[int] = frozenset(),
    ) -> dict[Request, list[Hypothesis]]:
        """Omit any request whose best hypothesis does not begin with the target language tag."""
        target, tag = self.vocabulary.target, self.vocabulary.target_tag
        max_lengths = {
            request: compute_search_length_limit(self.vocabulary, request, options)
            for request in prefixes
        }
        max_sentences = compute_max_batch_sentences(options.beam, len(target))
        futures: dict[Request, Any] = {}
        # CTranslate2 can form the batches, but would apply the largest length limit to all.
        for batch in _group_by_length(prefixes, self.batching.max_tokens, max_sentences):
            target_prefixes = [
                target.to_pieces(tag + prefixes[request]) or None for request in batch
            ]
            batch_futures = self._engine.translate_batch(
                list(map(self._get_source_pieces, batch)),
                target_prefix=target_prefixes if any(target_prefixes) else None,
                prefix_bias_beta=0 if is_forced else options.beta,  # 0 means forced.
                asynchronous=True,
                beam_size=options.beam,
                num_hypotheses=options.n_best,
                length_penalty=options.normalize,
                max_decoding_length=len(tag) + max(map(max_lengths.__getitem__, batch)),
                min_decoding_length=0,
                disable_unk=True,
                suppress_sequences=[[piece] for piece in target.to_pieces(suppressed_tokens)]
                or None,
                return_scores=options.n_best > 1,
            )
            futures.update(zip(batch, batch_futures, strict=True))

        # Suppression is slow, so apply it only in a retry of outputs that have a banned token.
        banned_tokens = set(target.suppressed_token_ids) - {target.unknown_token, *tag}
        results, prefixes_to_retry = {}, {}
        for request, future in futures.items():
            result = future.result()
            outputs = list(map(target.to_ids, result.hypotheses))
            if not suppressed_tokens and not all(map(banned_tokens.isdisjoint, outputs)):
                prefixes_to_retry[request] = prefixes[request]
            elif outputs[0][: len(tag)] == tag:
                results[request] = [
                    Hypothesis(tokens[len(tag) :][: max_lengths[request]], score=score)
                    for tokens, score in zip(outputs, result.scores or [0.0], strict=True)
                ]
        if prefixes_to_retry:
            results |= self._translate_with_prefixes(
                prefixes_to_retry, options, is_forced, banned_tokens
            )
        return results

    def _compute_log_probs(self, results: dict[Request, list[Hypothesis]]) -> Iterator[list[float]]:
        """Rescore the best hypotheses, because the search returns no per-token scores."""
        target, tag = self.vocabulary.target, self.vocabulary.target_tag
        outputs = [
            target.to_pieces((*tag, *hypotheses[0].tokens)) for hypotheses in results.values()
        ]
        scoring_results: list[Any] = self._engine.score_batch(
            list(map(self._get_source_pieces, results)),
            outputs,
            max_batch_size=self.batching.max_tokens,
            batch_type="tokens",
            max_input_length=0,
        )
        return (result.log_probs[len(tag) :] for result in scoring_results)

    def _search_batch(self, batch: list[Request], options: DecodingOptions) -> Iterator[Result]:
        batch = [request._replace(draft=None) for request in batch]
        prefixes = {request: _select_target_prefix(request, options) for request in batch}
        biased_prefixes = {
            request: prefix for request, (prefix, is_forced) in prefixes.items() if not is_forced
        }
        results = self._translate_with_prefixes(biased_prefixes, options, is_forced=False)
        # A bias does not force the target tag. Repeat searches that missed it, without the bias.
        forced_prefixes = {
            request: () if request in biased_prefixes else prefixes[request][0]
            for request in batch
            if request not in results
        }
        results |= self._translate_with_prefixes(forced_prefixes, options, is_forced=True)
        if results_to_score := {
            request: results[request] for request in batch if request.needs_features
        }:
            for hypotheses, log_probs in zip(
                results_to_score.values(), self._compute_log_probs(results_to_score), strict=True
            ):
                hypotheses[0] = hypotheses[0]._replace(
                    token_features=log_probs_to_features(log_probs)
                )
        return (Result(results[request]) for request in batch)
