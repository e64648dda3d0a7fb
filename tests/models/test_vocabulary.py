import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflicker.models.vocabulary import SubwordTokenizer, Vocabulary


@pytest.fixture(scope="module")
def tokenizer(vocabulary):
    return SubwordTokenizer(vocabulary)


def encode_segments(tokenizer, text):
    return Vocabulary(tokenizer, tokenizer).encode_segments(text)


@given(
    st.lists(
        st.tuples(st.sampled_from(["the car ", "today. ", "xq"]), st.integers(1, 300)), max_size=4
    )
)
def test_segments_preserve_all_tokens_within_length_limit(tokenizer, repetitions):
    text = "".join(phrase * count for phrase, count in repetitions)
    segments = encode_segments(tokenizer, text)
    assert sum(segments, ()) == tokenizer.encode(text)
    assert all(0 < len(segment) <= 256 for segment in segments)


def test_long_line_is_split_at_sentence_boundaries(tokenizer):
    segments = encode_segments(tokenizer, "Anna saw a book. " * 80)
    assert set(map(tokenizer.decode, segments)) == {"Anna saw a book."}


def test_long_sentence_is_split_at_word_boundaries(tokenizer):
    segments = encode_segments(tokenizer, "grandfathers " * 300)
    words = {word for segment in segments for word in tokenizer.decode(segment).split()}
    assert words == {"grandfathers"}
