"""The batch size limit that follows from the 32-bit indices of Marian and CTranslate2."""

# The CUDA kernels of both engines address the elements of a tensor with a 32-bit integer.
MAX_TENSOR_ELEMENTS = 2**31 - 1


def compute_max_batch_sentences(beam: int, vocabulary_size: int) -> int:
    """Return the largest number of sentences whose logits for one step fit in one tensor."""
    return max(1, MAX_TENSOR_ELEMENTS // (beam * vocabulary_size))
