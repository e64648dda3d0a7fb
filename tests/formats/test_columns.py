"""Detection and explicit selection of a table's source and target columns."""

import pytest

from support.paths import write_text_lines
from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.parallel import Corpus
from unflicker.formats.corpus.reader import CorpusSide, has_both_sides, read_side, require_table

PAIRS = [
    ("The ferry leaves at noon.", "Die Fähre legt am Mittag ab."),
    ("We have no tickets yet.", "Wir haben noch keine Fahrkarten."),
    ("It is raining again today.", "Heute regnet es schon wieder."),
]


def write_table(path, header, row_template):
    """Write `header`, then `row_template` formatted with each pair. "|" denotes a tab."""
    rows = [row_template.format(n=n, en=en, de=de) for n, (en, de) in enumerate(PAIRS)]
    return write_text_lines(
        path, *(line.replace("|", "\t") for line in [*header.splitlines(), *rows])
    )


def read_pairs(path, **flags):
    return list(Corpus(path, path, ReadOptions.from_flags(**flags)).read_pairs())


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("text_de|text_en", "{de}|{en}"),
        ("DE|EN", "{de}|{en}"),
        ("De|En", "{de}|{en}"),
        ("deu_Latn|eng_Latn", "{de}|{en}"),
        ("Target (German)|Source (English)", "{de}|{en}"),
        ("Key|English text|German text", "line_{n}|{en}|{de}"),
        ("No|English|German", "{n}|{en}|{de}"),
        ("id|de|en|fr", "{n}|{de}|{en}|Oui {n}."),
        ("source|text|translation", "news|{en}|{de}"),
        ("source_url|source|target", "page {n}|{en}|{de}"),
        ("nr|left|right", "{n}|{en}|{de}"),
        ("Exported|on Monday\n\nde|en", "{de}|{en}"),
        ("Exported|on Monday\nde|en", "{de}|{en}"),
        ("", "https://a.example/{n}|https://b.example/{n}|{en}|{de}|0.9{n}"),
        pytest.param("Deutsch|Englisch", "{de}|{en}", marks=pytest.mark.slow),
        pytest.param("allemand|anglais", "{de}|{en}", marks=pytest.mark.slow),
    ],
    ids=[
        "prefixed-codes",
        "uppercase-codes",
        "titlecase-codes",
        "nllb-codes",
        "roles-with-languages",
        "key-column",
        "number-column",
        "three-languages",
        "constant-source-column",
        "metadata-column",
        "unknown-headings",
        "title-with-blank-line",
        "title-without-blank-line",
        "urls-without-header",
        "german-language-names",
        "french-language-names",
    ],
)
def test_text_columns_are_detected_and_header_is_skipped(tmp_path, header, row_template):
    assert (
        read_pairs(write_table(tmp_path / "a.tsv", header, row_template), languages="en,de")
        == PAIRS
    )


@pytest.mark.parametrize(
    ("header", "row_template", "columns"),
    [
        ("", "Speaker {n}|{en}|{de}", "2,3"),
        ("source|text|translation", "blog {n}|{en}|{de}", "Text, translation"),
        ("who|said|meant", "Speaker {n}|{en}|{de}", "said,meant"),
        ("sentence1|sentence2", "{de}|{en}", "2,1"),
        ("English|Second try", "{en}|{de}", "1,2"),
        ("en|de|de", "{en}|{de}|Oder {n}.", "1,2"),
    ],
    ids=[
        "no-header",
        "two-source-roles",
        "unknown-headings",
        "numbered-headings",
        "one-known-heading",
        "duplicate-language",
    ],
)
def test_ambiguous_table_requires_columns_option(tmp_path, header, row_template, columns):
    path = write_table(tmp_path / "a.tsv", header, row_template)
    with pytest.raises(InputError, match=r"columns start with 1 .* --columns \d,\d"):
        read_pairs(path)
    assert read_pairs(path, columns=columns) == PAIRS


@pytest.mark.parametrize(
    ("header", "flags", "message"),
    [
        ("en|de", {"languages": "en,fr"}, "en,fr does not select two"),
        ("en|de", {"languages": "en,de", "columns": "2,1"}, "has de in column 2, expected en"),
        ("", {"languages": "de,en"}, "To swap them, pass --columns 2,1"),
        ("source|target", {"languages": "de,en"}, "To swap them, pass --columns 2,1"),
        ("en|de", {"columns": "en,fr"}, "no column 'fr'"),
        ("", {"columns": "0,1"}, "no column '0'"),
        ("", {"columns": "1,3"}, "no column '3'"),
        ("", {"columns": "1,1"}, "--columns is '1,1'"),
    ],
    ids=[
        "missing-language",
        "columns-contradict-languages",
        "swapped-without-header",
        "swapped-with-roles",
        "unknown-heading",
        "column-zero",
        "column-out-of-range",
        "duplicate-column",
    ],
)
def test_invalid_languages_or_columns_are_rejected(tmp_path, header, flags, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_table(tmp_path / "a.tsv", header, "{en}|{de}"), **flags)


def test_words_that_resemble_language_codes_are_read_as_text(tmp_path):
    for words, languages in [(("It", "Es"), None), (("it", "es"), "en,de")]:
        pairs = [PAIRS[0], words, PAIRS[1]]
        path = write_text_lines(tmp_path / "a.tsv", *map("\t".join, pairs))
        assert read_pairs(path, languages=languages) == pairs
    with pytest.raises(InputError, match="line 2: it, es may be a header"):
        read_pairs(path)
    ambiguous_path = write_table(tmp_path / "b.tsv", "It|Es", "{en}|{de}")
    assert read_pairs(ambiguous_path, languages="en,de") == [("It", "Es"), *PAIRS]
    with pytest.raises(InputError, match=r"may be a header or sentences.*--languages"):
        read_pairs(ambiguous_path)


def test_columns_are_selected_by_region_or_iso_639_3_code(tmp_path):
    path = write_text_lines(tmp_path / "a.tsv", "en\tzh-CN\tzh-TW\tyue", "A horse.\t马\t馬\t馬仔")
    assert read_pairs(path, languages="en,zh-TW") == [("A horse.", "馬")]
    assert read_pairs(path, languages="yue,en") == [("馬仔", "A horse.")]
    with pytest.raises(InputError, match="en,zh does not select two"):
        read_pairs(path, languages="en,zh")


def test_untranslated_target_column_yields_empty_strings(tmp_path):
    path = write_table(tmp_path / "a.tsv", "en|de", "{en}|")
    assert list(read_side(path, CorpusSide.TARGET)) == ["", "", ""]


@pytest.mark.parametrize("header", [["text"], ["English"], []], ids=["role", "language", "none"])
@pytest.mark.parametrize("cell_template", ['"{}"', "{}"], ids=["quoted", "unquoted"])
def test_single_column_csv_preserves_commas(tmp_path, header, cell_template):
    sentences = ["The sea is calm.", "Wait, it turns.", "Hold on."]
    path = write_text_lines(tmp_path / "a.csv", *header, *map(cell_template.format, sentences))
    assert list(read_side(path)) == sentences
    assert not has_both_sides(path)


def test_title_that_resembles_heading_is_skipped(tmp_path):
    assert read_pairs(write_table(tmp_path / "a.csv", "Translation\nen,de", "{en},{de}")) == PAIRS


def test_single_column_in_wrong_language_is_rejected(tmp_path):
    path = write_table(tmp_path / "a.tsv", "German", "{de}")
    read_options = ReadOptions.from_flags(languages="en,de")
    assert list(read_side(path, CorpusSide.TARGET, read_options)) == [de for _, de in PAIRS]
    with pytest.raises(InputError, match="is in German, but --languages sets the source to en"):
        read_side(path, CorpusSide.SOURCE, read_options)


def test_first_row_of_sentences_is_not_a_header(tmp_path):
    path = write_table(
        tmp_path / "a.tsv", "title|A short trip.|Eine kurze Reise.", "line_{n}|{en}|{de}"
    )
    assert read_pairs(path, columns="2,3") == [("A short trip.", "Eine kurze Reise."), *PAIRS]


def test_single_selected_column_is_read_as_target(tmp_path):
    path = write_table(tmp_path / "a.tsv", "", "Speaker {n}|{en}|{de}")
    targets = read_side(path, CorpusSide.TARGET, ReadOptions.from_flags(columns=3))
    assert list(targets) == [de for _, de in PAIRS]


def test_txt_with_occasional_tabs_is_not_a_table(tmp_path):
    path = write_text_lines(
        tmp_path / "a.txt", "One\tand two.", "Three.", "Four\tand five.", "Six."
    )
    assert list(read_side(path)) == ["One and two.", "Three.", "Four and five.", "Six."]
    with pytest.raises(InputError, match="--columns is for tables"):
        require_table(ReadOptions.from_flags(columns="1,2"), [path, None])
    require_table(
        ReadOptions.from_flags(columns="1,2"),
        [path, write_table(tmp_path / "b.txt", "", "{en}|{de}")],
    )


def test_corpus_requires_exactly_two_sides(tmp_path):
    first_table, second_table = (
        write_table(tmp_path / name, "", "{en}|{de}") for name in ("a.tsv", "b.tsv")
    )
    with pytest.raises(InputError, match="each hold both sides"):
        Corpus(first_table, second_table).require_two_sides()
    for name in ("a.en", "a.txt", "a.csv", "a.jsonl"):
        row_template = '{{"text": "{en}"}}' if name == "a.jsonl" else "{en}"
        path = write_table(tmp_path / name, "", row_template)
        (link := tmp_path / f"link-{name}").symlink_to(path)
        with pytest.raises(InputError, match="holds one side only"):
            Corpus(path, link).require_two_sides()
    Corpus(first_table, first_table).require_two_sides()


def test_stored_fingerprints_change_only_when_columns_are_given():
    default_options = ReadOptions.from_flags(languages="en,de")
    column_options = ReadOptions.from_flags(languages="en,de", columns=[3, 4])
    assert default_options.to_settings() == {"encoding": "utf-8", "languages": ("en", "de")}
    assert str(default_options) == "Reading(encoding='utf-8', languages=('en', 'de'))"
    assert column_options.to_settings()["columns"] == ("3", "4")
    assert str(column_options) != str(default_options)
