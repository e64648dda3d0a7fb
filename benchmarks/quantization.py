"""Measures the effect of int8 quantization, beam pruning and output screening on translations.

python benchmarks/quantization.py google-t5/t5-small test.en test.de --languages en,de
"""

import argparse
from pathlib import Path

from unflicker.api.loading import load
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Request, Translator
from unflicker.decoding.translate import translate_texts
from unflicker.formats.text_io import read_lines
from unflicker.metrics.quality import QualityScorer
from unflicker.models.vocabulary import Tokens
from unflicker.streaming.simulator import generate_prefixes


def format_match_count(first: list[str], second: list[str]) -> str:
    return f"{sum(map(str.__eq__, first, second))} of {len(first)}"


def compare_streaming_pruning(translator: Translator, sources: list[str]) -> str:
    """Count equal pruned and unpruned updates. Both are biased by the previous pruned output."""
    matches, improvement_count = [], 0
    for source in sources:
        bias: Tokens = ()
        draft = None
        for segment in generate_prefixes(source):
            request = Request(
                translator.vocabulary.encode_segments(segment.text)[0], bias, draft=draft
            )
            [pruned] = translator.search([request], DecodingOptions(beta=0.25))
            [unpruned] = translator.search([request], DecodingOptions(beta=0.25, prune=False))
            bias, draft = tuple(pruned.hypotheses[0].tokens), unpruned.draft
            matches.append(tuple(unpruned.hypotheses[0].tokens) == bias)
            if not matches[-1]:
                improvement_count += pruned.hypotheses[0].score > unpruned.hypotheses[0].score
    return (
        f"{sum(matches)} of {len(matches)} updates equal the default, which has the higher score "
        f"in {improvement_count} of the others"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path, nargs="?")
    parser.add_argument("--languages")
    parser.add_argument(
        "--sentences", type=int, default=500, help="Size of the evenly spaced sample."
    )
    parser.add_argument("--fp32", action="store_true", help="Also compare with fp32.")
    parser.add_argument(
        "--live", type=int, default=0, help="Sentences to compare update by update."
    )
    options = parser.parse_args()

    def read_sample(path: Path) -> list[str]:
        lines = list(read_lines(path))
        return lines[:: max(1, len(lines) // options.sentences)][: options.sentences]

    def translate_sources(translator: Translator, prune: bool) -> list[str]:
        translations = translate_texts(translator, sources, DecodingOptions(prune=prune))
        return [translation.text for translation in translations]

    sources = read_sample(options.source)
    translator = load(options.model, options.languages, threads=1).translator
    outputs = {
        "default": translate_sources(translator, prune=True),
        "--no-prune": translate_sources(translator, prune=False),
    }
    if options.fp32:
        fp32_model = load(options.model, options.languages, precision="fp32", threads=1)
        outputs["fp32"] = translate_sources(fp32_model.translator, prune=False)
    scorer = QualityScorer(read_sample(options.reference)) if options.reference else None
    for name, texts in outputs.items():
        bleu = f", BLEU {scorer.compute_bleu(texts):.2f}" if scorer else ""
        print(f"{name}: {format_match_count(texts, outputs['default'])} equal the default{bleu}")
    if options.live:
        print("--no-prune, live:", compare_streaming_pruning(translator, sources[: options.live]))


if __name__ == "__main__":
    main()
