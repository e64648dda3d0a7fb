"""Training of a SentencePiece vocabulary that Marian can use."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from unflicker.common.atomic_write import write_lines
from unflicker.common.errors import InputError
from unflicker.common.subprocesses import run_supervised
from unflicker.models.layout import VOCABULARY_NAME

# The trainer runs in a subprocess, because it does not handle signals until it has finished.
_TRAINER_SCRIPT = (
    "import json, sys, sentencepiece as s; s.SentencePieceTrainer.train(**json.loads(sys.argv[1]))"
)
_MIN_CHARACTER_COVERAGE = 0.98  # SentencePiece rejects lower values.


def _compute_character_coverage(sentences: Sequence[str], vocabulary_size: int) -> float:
    """Cover all characters, unless that leaves under a quarter of the vocabulary for subwords."""
    counts = Counter(chain.from_iterable(sentences))
    covered_count = sum(count for _, count in counts.most_common(vocabulary_size * 3 // 4))
    return max(_MIN_CHARACTER_COVERAGE, covered_count / counts.total())


def train_vocabulary(
    sentences: Sequence[str],
    directory: Path,
    vocabulary_size: int,
    threads: int,
    tags: Sequence[str] = (),
) -> None:
    """Write `directory`/vocab.spm, with `vocabulary_size` pieces or as many as the text allows."""
    sample_path = directory / "sample.txt"
    write_lines(sample_path, sentences)
    options = {
        "input": sample_path.name,
        "model_prefix": "trained",
        "model_type": "unigram",
        "vocab_size": vocabulary_size,
        "hard_vocab_limit": False,
        "character_coverage": _compute_character_coverage(sentences, vocabulary_size),
        "user_defined_symbols": list(tags),
        "eos_id": 0,  # These three are Marian's convention.
        "unk_id": 1,
        "bos_id": -1,
        "num_threads": min(threads, 128),
        "minloglevel": 2,
    }
    exit_status, output = run_supervised(
        [sys.executable, "-c", _TRAINER_SCRIPT, json.dumps(options)], directory
    )
    if exit_status:
        cause = output.strip().rpartition("\n")[2]
        raise InputError(
            f"SentencePiece could not train a vocabulary of {vocabulary_size} pieces: {cause}"
        )
    (directory / "trained.model").replace(directory / VOCABULARY_NAME)
    (directory / "trained.vocab").unlink()
    sample_path.unlink()
