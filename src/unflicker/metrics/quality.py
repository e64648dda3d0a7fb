"""BLEU and chrF, computed with sacreBLEU."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import zip_longest
from typing import Any

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from unflicker.common.errors import InputError
from unflicker.metrics.bootstrap import compute_resampled_sums
from unflicker.metrics.erasure import FloatArray, IntArray
from unflicker.text.tokenization import is_unspaced

# Unspaced text is taken as Chinese unless it contains Thai, Lao, Burmese, Khmer or kana letters.
_NON_CHINESE_LETTER = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa]")


def _detect_tokenizer(references: Sequence[str]) -> str:
    """Choose by script, because the default, 13a, would score unspaced text near zero."""
    unspaced_lines = [line for line in references if is_unspaced(line)]
    if len(unspaced_lines) * 2 <= sum(map(bool, references)):
        return "13a"
    non_chinese_count = sum(bool(_NON_CHINESE_LETTER.search(line)) for line in unspaced_lines)
    return "zh" if non_chinese_count * 2 < len(unspaced_lines) else "char"


def _parse_tokenizer_name(name: str) -> str:
    for canonical_name in BLEU.TOKENIZERS:
        if canonical_name.lower() == name.lower():
            return canonical_name
    raise InputError(f"tokenize is {name!r}; expected one of {', '.join(BLEU.TOKENIZERS)}.")


@cache
def _load_sentence_bleu(tokenizer_name: str) -> BLEU:
    try:
        return BLEU(force=True, effective_order=True, tokenize=tokenizer_name)
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"cannot load the tokenizer {tokenizer_name}: {' '.join(str(error).split())}"
        ) from None


def _transpose_references(rows: Iterable[Sequence[str]]) -> list[Sequence[Any]]:
    """Return sacreBLEU's layout: one stream per reference, padded with None."""
    return list(zip_longest(*rows))


def _compute_bleu_from_statistics(statistics: list[int]) -> float:
    output_length, reference_length, *ngrams = statistics
    matches, totals = ngrams[: len(ngrams) // 2], ngrams[len(ngrams) // 2 :]
    return BLEU.compute_bleu(matches, totals, output_length, reference_length, "exp").score


@dataclass(frozen=True)
class CorpusScore:
    """A corpus-level score, stored as per-sentence sufficient statistics for resampling."""

    statistics: IntArray
    compute_score: Callable[[list[int]], float]  # Takes the column sums of `statistics`.
    signature: str

    @cached_property
    def value(self) -> float:
        return float(self.compute_score(self.statistics.sum(axis=0).tolist()))

    @cached_property
    def bootstrap_samples(self) -> FloatArray:
        sums = compute_resampled_sums(self.statistics).astype(int).tolist()
        return np.array(list(map(self.compute_score, sums)))


class QualityScorer:
    """Scores any number of systems against one or more line-aligned references."""

    def __init__(
        self,
        references: Sequence[str],
        *extra_references: Sequence[str],
        tokenize: str | None = None,
    ) -> None:
        rows = zip(references, *extra_references, strict=True)
        self._rows = [list(filter(None, row)) or [""] for row in rows]
        self._tokenizer_name = _parse_tokenizer_name(tokenize or _detect_tokenizer(references))
        self._sentence_bleu = _load_sentence_bleu(self._tokenizer_name)

    def _create_corpus_bleu(self, rows: Iterable[Sequence[str]]) -> BLEU:
        return BLEU(
            force=True, tokenize=self._tokenizer_name, references=_transpose_references(rows)
        )

    @cached_property
    def _corpus_bleu(self) -> BLEU:
        return self._create_corpus_bleu(self._rows)

    def compute_bleu(self, outputs: Sequence[str]) -> float:
        """Return corpus BLEU. The reference n-grams are cached between calls."""
        return float(self._corpus_bleu.corpus_score(outputs, None).score)

    def compute_scores(self, outputs: Sequence[str]) -> dict[str, CorpusScore]:
        """Return "bleu" and "chrf". Nothing is cached: chrF's n-grams take 30 KB per sentence."""
        # A signature depends on the references only through their count per sentence.
        example_rows = {len(row): row for row in self._rows}.values()
        bleu = self._create_corpus_bleu(example_rows)
        chrf = CHRF(references=_transpose_references(example_rows))
        bleu_signature, chrf_signature = str(bleu.get_signature()), str(chrf.get_signature())
        bleu_rows, chrf_rows = [], []
        for output, row in zip(outputs, self._rows, strict=True):
            score = self._sentence_bleu.sentence_score(output, row)
            bleu_rows.append([score.sys_len, score.ref_len, *score.counts, *score.totals])
            # chrF's statistics have no public API. sacreBLEU's paired tests use these methods too.
            chrf_rows += chrf._extract_corpus_statistics([output], _transpose_references([row]))
        return {
            "bleu": CorpusScore(np.array(bleu_rows), _compute_bleu_from_statistics, bleu_signature),
            "chrf": CorpusScore(
                np.array(chrf_rows),
                lambda statistics: chrf._compute_score_from_stats(statistics).score,
                chrf_signature,
            ),
        }


def create_sentence_scorer(metric: str) -> Callable[[str, str], float]:
    """Return a function of `(output, reference)` that computes `metric`, "bleu" or "chrf"."""
    chrf = CHRF()

    def score_sentence(output: str, reference: str) -> float:
        scorer = chrf if metric == "chrf" else _load_sentence_bleu(_detect_tokenizer([reference]))
        return float(scorer.sentence_score(output, [reference]).score)

    return score_sentence
