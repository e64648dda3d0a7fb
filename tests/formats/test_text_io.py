import gzip
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.paths import SHARED_DIRECTORY, read_text_lines, requires_shared_data, write_text_lines
from unflicker.common.atomic_write import open_atomic, reject_overwriting_input, write_lines
from unflicker.common.errors import InputError
from unflicker.formats.corpus.parallel import Corpus
from unflicker.formats.text_io import normalize_text, read_lines
from unflicker.text.segmentation import split_sentences

NORMALIZED_TEXT = "Ein Bär läuft.\n\nZwei Männer\n"


@pytest.mark.parametrize(
    "content",
    [
        NORMALIZED_TEXT.replace("\n", "\r\n").encode(),
        NORMALIZED_TEXT.replace("\n", "\r").encode(),
        NORMALIZED_TEXT.encode("utf-8-sig"),
        NORMALIZED_TEXT.rstrip().encode(),
        unicodedata.normalize("NFD", NORMALIZED_TEXT).encode(),
        gzip.compress(NORMALIZED_TEXT.encode()),
        *(
            NORMALIZED_TEXT.replace(" ", space).encode()
            for space in ("\t", "\xa0", "\x85", "\u2028", "\r", "  ")
        ),
    ],
    ids=[
        "crlf",
        "cr",
        "bom",
        "no-final-newline",
        "nfd",
        "gzip",
        "tab",
        "no-break-space",
        "next-line",
        "line-separator",
        "cr-inside-line",
        "double-space",
    ],
)
def test_read_lines_normalizes_file_variants(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    assert list(read_lines(tmp_path / "text")) == ["Ein Bär läuft.", "", "Zwei Männer"]


@given(st.lists(st.text(st.characters(exclude_characters="\n\0", codec="utf-8"), max_size=20)))
def test_only_line_feed_ends_a_line(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any-text"
    path.write_bytes("".join(f"x{line}\n" for line in lines).encode())
    assert list(read_lines(path)) == [
        normalize_text(f"x{line}".replace("\ufeff", "")) for line in lines
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gut\nschön\n".encode("latin-1"), "line 2: not UTF-8"),
        ("gut\n".encode("utf-16"), "line 1: not UTF-8"),
        ("gut\n".encode("utf-16-le"), "line 1: not UTF-8"),
        (b"ok\n" + b"x" * (2**20 + 1), "line 2: over the limit of 1 MB"),
        (b"ok\n" + b"x " * 10_001, "line 2: 10,001 words"),
        (gzip.compress(b"text\n" * 1000)[:-12], "cannot read"),
        (gzip.compress(b"text\n" * 1000)[:12] + b"\xff" * 50, "cannot read"),
    ],
    ids=[
        "latin-1",
        "utf-16",
        "utf-16-without-bom",
        "too-many-bytes",
        "too-many-words",
        "truncated-gzip",
        "corrupt-gzip",
    ],
)
def test_invalid_text_error_states_location(tmp_path, content, message):
    (tmp_path / "text").write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        list(read_lines(tmp_path / "text"))
    assert str(tmp_path / "text") in str(error.value)


def test_length_mismatch_error_states_both_line_counts(tmp_path):
    corpus = Corpus(
        write_text_lines(tmp_path / "en", "a", "b", "c"), write_text_lines(tmp_path / "de", "x")
    )
    with pytest.raises(InputError, match=r"en has 3 lines but .*de has 1"):
        list(corpus.read_pairs())


def test_trailing_empty_lines_on_one_side_are_ignored(tmp_path):
    corpus = Corpus(
        write_text_lines(tmp_path / "en", "a", "", ""), write_text_lines(tmp_path / "de", "x")
    )
    assert list(corpus.read_pairs()) == [("a", "x")]


@requires_shared_data
def test_real_corpus_with_stray_line_separators_stays_aligned():
    corpus = Corpus(
        *(SHARED_DIRECTORY / f"data/wmt/newstest2009.{side}.gz" for side in ("en", "de"))
    )
    assert sum(1 for _ in corpus.read_pairs()) == 2525


def test_failed_atomic_write_keeps_old_file_and_removes_temporary_file(tmp_path):
    path = write_text_lines(tmp_path / "out", "old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:  # noqa: PT012
        file.write("new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert read_text_lines(path) == ["old"]


def test_write_lines_compresses_by_suffix_and_preserves_permissions(tmp_path):
    path = write_text_lines(tmp_path / "out.gz", "old")
    path.chmod(0o600)
    write_lines(path, ["süß"])
    assert gzip.decompress(path.read_bytes()).decode() == "süß\n"
    assert path.stat().st_mode & 0o777 == 0o600


def test_output_symlinked_to_input_is_rejected(tmp_path):
    (tmp_path / "link").symlink_to(write_text_lines(tmp_path / "in", "text"))
    with pytest.raises(InputError, match="is an input"):
        reject_overwriting_input(tmp_path / "link", [tmp_path / "in"])


def test_split_sentences_ignores_abbreviations_and_ordinals():
    text = 'Mr. Smith came on 3. Mai, e.g. late. "Why?" He left... and stayed away. Good'
    assert split_sentences(text) == [
        "Mr. Smith came on 3. Mai, e.g. late.",
        '"Why?"',
        "He left... and stayed away.",
        "Good",
    ]
