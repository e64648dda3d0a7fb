"""Short traces with known SLTev, SimulEval and OmniSTEval scores, and synthetic traces."""

import random

from support.paths import write_text_lines
from unflicker.formats.traces.trace import Trace, Update, write_trace
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs

# Each sentence is (source, one display per source word separated by "/", reference).
TRACES = {
    "A": [
        (
            "ich habe den Hund gesehen",
            "I / I have / I have the / I have the dog / I saw the dog",
            "I saw the dog",
        ),
        ("er schlief ein", "he / he slept / he fell asleep", "he fell asleep at once"),
    ],
    "B": [
        (
            "ja das ist Toms",
            "Yes. / Yes, that. / Yes, it is. / Yes, it's Tom's.",
            "Yes, it's Tom's.",
        )
    ],
    "C": [
        (
            "wir gehen jetzt nach Hause",
            "we / we are going / we / we are going / we are going home now",
            "we go home",
        )
    ],
}


def create_sentence(source, displays, sentence_id=0):
    words, outputs = source.split(), [display.strip() for display in displays.split("/")]
    return [
        Update(sentence_id, " ".join(words[:count]), output, count == len(words))
        for count, output in enumerate(outputs, 1)
    ]


def get_sentences(name):
    return [
        create_sentence(source, displays, index)
        for index, (source, displays, _) in enumerate(TRACES[name])
    ]


def get_references(name):
    return [reference for *_, reference in TRACES[name]]


def write_trace_files(name, directory):
    """Write trace `name` and its references to `directory`, and return both paths."""
    trace_path = directory / f"{name}.jsonl"
    write_trace(trace_path, (update for sentence in get_sentences(name) for update in sentence), {})
    return trace_path, write_text_lines(directory / f"{name}.ref", *get_references(name))


PAIRS = generate_synthetic_pairs(40)


def write_synthetic_trace(
    path,
    flicker_rate=0.5,
    error_rate=0.0,
    masked_word_count=0,
    seconds_per_word=None,
    pairs=PAIRS,
    seed=0,
    **header,
):
    """Write a trace whose output grows in proportion to the source, and return `path`.

    A non-final update ends in a wrong word with probability `flicker_rate`, and a word is
    permanently wrong with probability `error_rate`. Non-final displays omit the last
    `masked_word_count` words. Source words have times only with `seconds_per_word`.
    """
    rng, update_count, sentences = random.Random(seed), 0, []
    for sentence_id, (source, target) in enumerate(pairs):
        source_words = source.split()
        target_words = ["falsch" if rng.random() < error_rate else word for word in target.split()]
        sentences.append([])
        for word_count in range(1, len(source_words) + 1):
            final, update_count = word_count == len(source_words), update_count + 1
            output = target_words[: word_count * len(target_words) // len(source_words)]
            output[-1:] = ["äh"] if not final and rng.random() < flicker_rate else output[-1:]
            update = Update(
                sentence_id, " ".join(source_words[:word_count]), " ".join(output), final
            )
            update.display = (
                " ".join(output[:-masked_word_count]) if masked_word_count and not final else None
            )
            update.time = seconds_per_word and update_count * seconds_per_word
            sentences[-1].append(update)
    Trace(sentences, header).save(path)
    return path
