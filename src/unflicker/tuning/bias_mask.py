"""Choose the bias mask from a sweep of BLEU over its values."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from unflicker.decoding.protocol import Translator
from unflicker.evaluation.scorer import Scorer
from unflicker.formats.corpus.parallel import Pair
from unflicker.metrics.quality import QualityScorer
from unflicker.streaming.policies.config import Policy
from unflicker.streaming.simulator import simulate_sentences
from unflicker.text.tokenization import Unit

BIAS_MASKS = (0, 1, 2, 4, 6, 10)
MAX_BLEU_LOSS = 0.3

Sweep = list[dict[str, Any]]


def sweep_bias_mask(
    translator: Translator, pairs: Sequence[Pair], policy: Policy, unit: Unit = Unit.WORDS
) -> Sweep:
    """Return BLEU and unmasked NE without bias ("bias_mask" None), then for `BIAS_MASKS`."""
    sources, references = zip(*pairs, strict=True)
    quality_scorer = QualityScorer(references)
    sweep = []
    for mask in (None, *BIAS_MASKS):
        variant = replace(policy, beta=0) if mask is None else replace(policy, bias_mask=mask)
        scorer = Scorer(list(simulate_sentences(translator, sources, variant)), unit=unit)
        sweep.append(
            {
                "bias_mask": mask,
                "bleu": quality_scorer.compute_bleu([s[-1].output for s in scorer.sentences]),
                "ne": scorer.score_displays(scorer.get_masked_displays(0))["ne"].value,
            }
        )
    return sweep


def choose_bias_mask(sweeps: Iterable[Sweep]) -> int:
    """Return the smallest mask within `MAX_BLEU_LOSS` on all sweeps, else the least lossy one."""
    losses = [
        [unbiased["bleu"] - point["bleu"] for point in biased] for unbiased, *biased in sweeps
    ]
    worst_losses = [max(MAX_BLEU_LOSS, *model_losses) for model_losses in zip(*losses, strict=True)]
    return BIAS_MASKS[worst_losses.index(min(worst_losses))]
