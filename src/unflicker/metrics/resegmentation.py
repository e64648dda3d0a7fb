"""Splits a system's output into the reference's segments by minimum edit distance."""

from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

from rapidfuzz.distance import Levenshtein


def resegment_by_edit_distance(
    tokens: Sequence[str], references: Sequence[Sequence[str]]
) -> list[int]:
    """Return the number of `tokens` assigned to each of `references`, ignoring case.

    The optimal boundaries are those of the optimal alignment with the concatenated references
    (Matusov et al., 2005).
    """
    token_ids: dict[str, int] = {}
    output, reference = (
        [token_ids.setdefault(token.casefold(), len(token_ids)) for token in side]
        for side in (tokens, chain.from_iterable(references))
    )
    offsets: list[int] = []  # The number of output tokens before each reference token.
    for opcode in Levenshtein.opcodes(reference, output):
        step = 0 if opcode.tag == "delete" else 1
        offsets += (opcode.dest_start + i * step for i in range(opcode.src_end - opcode.src_start))
    offsets.append(len(output))
    boundaries = (offsets[end] for end in accumulate(map(len, references[:-1])))
    return [end - start for start, end in pairwise([0, *boundaries, len(output)])]
