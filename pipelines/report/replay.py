"""Build the JSON data that replay.js reads."""

from collections.abc import Sequence

from unflicker.metrics.erasure import count_common_prefix, count_erased_tokens
from unflicker.pipelines.report.measure import EvaluatedSystem
from unflicker.text.tokenization import Unit, split_display_units

# Limits the page to a few megabytes. The worst sentences are included in addition.
_MAX_SENTENCES = 5000
_WORST_SENTENCE_COUNT = 10


def _encode_deltas(texts: Sequence[Sequence[str]]) -> list[tuple[int, list[str]]]:
    """Encode each text as the length of its common prefix with the previous one, and the rest."""
    lengths = map(count_common_prefix, [(), *texts], texts)
    return [(length, list(text[length:])) for length, text in zip(lengths, texts, strict=True)]


def _encode_sentence(system: EvaluatedSystem, index: int) -> dict[str, object]:
    sentence, unit = system.scorer.sentences[index], system.scorer.unit
    return {
        "source": _encode_deltas([update.source.split() for update in sentence]),
        "output": _encode_deltas([split_display_units(update.output, unit) for update in sentence]),
    }


def build_replay_data(systems: Sequence[EvaluatedSystem]) -> dict[str, object]:
    erased = [count_erased_tokens(system.scorer.get_masked_displays(0)) for system in systems]
    worst = [(-counts).argsort(kind="stable")[:_WORST_SENTENCE_COUNT].tolist() for counts in erased]
    included = sorted(set(range(_MAX_SENTENCES)).union(*worst))
    return {
        "separator": "" if systems[0].scorer.unit is Unit.CHARS else " ",
        "systems": [
            {
                "name": system.result.name,
                "sentenceCount": len(system.scorer.sentences),
                "worst": [[index, int(counts[index])] for index in indices if counts[index]],
                "sentences": {
                    index: _encode_sentence(system, index)
                    for index in included
                    if index < len(system.scorer.sentences)
                },
            }
            for system, counts, indices in zip(systems, erased, worst, strict=True)
        ],
    }
