import csv
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from support import worked_traces
from support.paths import SHARED_DIRECTORY, read_text_lines, requires_shared_data, write_text_lines
from support.program import run_cli, run_cli_json
from unflicker.common.errors import InputError
from unflicker.formats.corpus.options import ReadOptions
from unflicker.formats.corpus.parallel import Corpus
from unflicker.formats.corpus.reader import CorpusSide, read_side
from unflicker.formats.text_io import normalize_text

PAIRS = [("Yes, a bear.", "Ja, ein Bär."), ('"No" & more', "Nein; mehr")]
EN_DE = ReadOptions(languages=("en", "de"))

TMX = """<?xml version="1.0"?><!DOCTYPE tmx SYSTEM "absent.dtd"><tmx><header srclang="en-GB"/><body>
<tu><tuv xml:lang="de"><seg>Ja, ein <bpt>&lt;b></bpt>Bär<ept>&lt;/b></ept>.</seg></tuv>
<tuv xml:lang="en-GB"><seg>Yes, a bear.</seg></tuv></tu>
<tu><tuv lang="EN"><seg>"No" &amp; more</seg></tuv>
<tuv lang="DE-DE"><seg>Nein; mehr</seg></tuv></tu>
</body></tmx>"""
WMT_XML = """<dataset><doc id="a"><src lang="en"><p><seg id="1">Yes, a bear.</seg>
<seg id="2">"No" &amp; more</seg></p></src><ref lang="de"><p><seg id="2">Nein; mehr</seg>
<seg id="1">Ja, ein Bär.</seg></p></ref><ref lang="de"><seg id="1">x</seg></ref></doc></dataset>"""
XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="en-US" target-language="de"><body><group><trans-unit id="a">
<source>Yes,<x ctype="lb"/>a <g id="1">bear</g><x id="2"/>.</source><target>Ja, ein Bär.</target>
<alt-trans><target>Doch.</target></alt-trans></trans-unit></group>
<trans-unit id="b"><source>"No" &amp; more</source><target>Nein; mehr</target><note>x</note>
</trans-unit></body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en"
trgLang="de"><file id="f"><unit id="a"><segment><source>Yes, a <pc id="1">bear</pc>.</source>
<target>Ja,<ph id="2"/>ein Bär.</target></segment><ignorable><source> </source></ignorable>
<segment><source>"No" &amp; more</source><target>Nein; mehr</target></segment></unit></file>
</xliff>"""
BILINGUAL_FILES = {
    "plain.tsv": 'Yes, a bear.\tJa, ein Bär.\n"No" & more\tNein; mehr',
    "ids.TSV.gz": '1\tYes, a bear.\tJa, ein Bär.\tCC\n\n2\t"No" & more\tNein; mehr\tCC\n',
    "excel.tsv.xz": 'Source\tTarget\nYes, a bear.\tJa, ein Bär.\n"""No"" & more"\tNein; mehr\n',
    "titled.csv.zst": 'My corpus,,\n,,\nid,English,de\n1,"Yes, a\nbear.","Ja, ein'
    ' Bär."\n2,"""No"" & more",Nein; mehr\n',
    "german.csv": '\ufeffsep=;\r\ntgt;src\r\nJa, ein Bär.;Yes, a bear.\r\n"Nein'
    '; mehr";"""No"" & more"\r\n;\r\n',
    "tatoeba.txt": "Yes, a bear.\tJa, ein Bär.\tCC-BY 2.0 (France) #1 (A)\n"
    '"No" & more\tNein; mehr\tCC-BY 2.0 (France) #2 (B)\n',
    "roles.jsonl.gz": '{"tgt": "Ja, ein B\\u00e4r.", "src": "Yes, a bear.", "score": 0.5}\n\n'
    '{"src": "\\"No\\" & more", "tgt": "Nein; mehr", "tags": ["a"]}\n',
    "old.xlf": XLIFF_1,
    "new.xliff": XLIFF_2,
    "memory.tmx": TMX,
    "wmt.xml": WMT_XML,
}


def write_file(path, text, encoding="utf-8"):
    with xopen(path, "wb") as file:
        file.write(text.encode(encoding))
    return path


def read_pairs(path, read_options=None):
    return list(Corpus(path, path, read_options or ReadOptions()).read_pairs())


def write_zip(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("name", BILINGUAL_FILES)
def test_bilingual_formats_parse_to_same_pairs(tmp_path, name):
    assert read_pairs(write_file(tmp_path / name, BILINGUAL_FILES[name])) == PAIRS


def test_languages_option_sets_direction_of_zip_and_xml_corpora(tmp_path):
    sides = {
        f"../x.de-en.{code}": "\n".join(pair[side] for pair in PAIRS)
        for side, code in enumerate(("en", "de"))
    }
    moses = write_zip(tmp_path / "moses.zip", README="x", **sides)
    anki = write_zip(
        tmp_path / "anki.zip", **{"deu.txt": BILINGUAL_FILES["plain.tsv"], "_about.txt": "x"}
    )
    assert read_pairs(moses, EN_DE) == read_pairs(anki) == PAIRS
    with pytest.raises(InputError, match="source first: --languages de,en"):
        read_pairs(moses)
    labeled_paths = (
        write_file(tmp_path / name, BILINGUAL_FILES[name])
        for name in ("memory.tmx", "wmt.xml", "old.xlf")
    )
    for path in (moses, anki, *labeled_paths):
        assert read_pairs(path, ReadOptions(languages=("German", "eng"))) == [
            pair[::-1] for pair in PAIRS
        ]


def test_hugging_face_dataset_requires_explicit_direction(tmp_path):
    import pyarrow
    from pyarrow import parquet

    rows = [
        {"id": str(index), "translation": {"de": target, "en": source}}
        for index, (source, target) in enumerate(PAIRS)
    ]
    jsonl_path = write_text_lines(tmp_path / "a.jsonl", *map(json.dumps, rows))
    with_audio = [row | {"audio": {"bytes": b"audio"}} for row in rows]
    parquet.write_table(
        pyarrow.Table.from_pylist(with_audio), parquet_path := tmp_path / "a.parquet"
    )
    for path in (jsonl_path, parquet_path):
        assert read_pairs(path, EN_DE) == PAIRS
        assert read_pairs(path, ReadOptions.from_flags(columns="en,de")) == PAIRS
        with pytest.raises(InputError, match="--languages"):
            read_pairs(path)


def test_workbook_requires_single_nonempty_sheet(tmp_path):
    import openpyxl

    workbook, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    sheet = workbook.create_sheet("Pairs")
    for row in [["Spring"], [], ["No.", "German", "English"], [1, *PAIRS[0][::-1]]]:
        sheet.append(row)
    sheet.append([2, None, 1984])
    workbook.save(path)
    assert read_pairs(path, EN_DE) == [PAIRS[0], ("1984", "")]
    workbook.create_sheet("More").append(PAIRS[1])
    workbook.save(path)
    with pytest.raises(InputError, match="sheets Pairs, More"):
        read_pairs(path)


def write_tmx(path, *units, source_language="en"):
    variants = (
        "".join(f'<tuv xml:lang="{label}"><seg>{text}</seg></tuv>' for label, text in unit.items())
        for unit in units
    )
    body = "".join(f"<tu>{unit}</tu>" for unit in variants)
    return write_file(path, f'<tmx><header srclang="{source_language}"/><body>{body}</body></tmx>')


def test_tmx_regional_variants_are_not_interchangeable(tmp_path):
    units = {"en": "Train", "pt-PT": "Comboio", "pt-BR": "Trem"}, {"en": "Cup", "pt-PT": "Chávena"}
    path = write_tmx(tmp_path / "a.tmx", *units)
    assert read_pairs(path, ReadOptions.from_flags(languages="en,pt_br")) == [
        ("Train", "Trem"),
        ("Cup", ""),
    ]
    assert read_pairs(path, ReadOptions.from_flags(languages="pt-PT,pt-BR"))[0] == (
        "Comboio",
        "Trem",
    )
    for languages in ("en,pt", "en,pt-AO", "en,fr"):
        with pytest.raises(InputError, match=f"{languages} does not select two"):
            read_pairs(path, ReadOptions.from_flags(languages=languages))


def test_ambiguous_tmx_requires_languages_option(tmp_path):
    unit = {"de": "Zug", "en": "Train"}
    for path in (
        write_tmx(tmp_path / "a.tmx", unit, source_language="*all*"),
        write_tmx(tmp_path / "b.tmx", unit, {"en": "Cup", "fr": "Tasse"}),
    ):
        with pytest.raises(InputError, match="--languages"):
            read_pairs(path)
        assert read_pairs(path, EN_DE)[0] == ("Train", "Zug")


def test_tmx_placeholders_separate_words_but_formatting_does_not(tmp_path):
    unit = {"en": "Mind<ph>&lt;br/></ph>the gap<ph>{1}</ph>.", "de": "<bpt>b</bpt>L<ept/>ücke"}
    assert read_pairs(write_tmx(tmp_path / "a.tmx", unit)) == [("Mind the gap.", "Lücke")]


def test_direction_is_constant_within_a_file(tmp_path):
    reversed_file = '<file source-language="de" target-language="en"><trans-unit/></file></xliff>'
    with pytest.raises(InputError, match="de to en follows en-US to de"):
        read_pairs(write_file(tmp_path / "a.xlf", XLIFF_1.replace("</xliff>", reversed_file)))
    reversed_document = (
        '<doc><src lang="de"><seg>Zug</seg></src><ref lang="en"><seg>Train</seg></ref></doc>'
    )
    xml_path = write_file(
        tmp_path / "a.xml", WMT_XML.replace("</dataset>", f"{reversed_document}</dataset>")
    )
    assert read_pairs(xml_path) == [*PAIRS, ("Train", "Zug")]


def format_webvtt(*cues):
    """Return WebVTT text for `cues`, each a `(duration_milliseconds, text)` pair."""
    timed_cues = (
        f"00:{n:02}.000 --> 00:{n:02}.{milliseconds:03}\n{text}"
        for n, (milliseconds, text) in enumerate(cues)
    )
    return "\n\n".join(["WEBVTT\nKind: captions", *timed_cues])


def test_youtube_scrolling_cues_are_deduplicated(tmp_path):
    cues = [
        (900, " \nso<00:00.300><c> we</c><00:00.600><c> begin</c>"),
        (10, "so we begin\n "),
        (900, "so we begin\nagain"),
        (10, "again\n "),
        (900, "again\nagain"),
        (10, " \n "),
        (900, " \nand<00:06.500><c> stop</c>"),
    ]
    lines = read_side(write_file(tmp_path / "a.vtt", format_webvtt(*cues)))
    assert list(lines) == ["so we begin", "again", "again", "and stop"]


def test_regular_cues_preserve_repetitions_numbers_and_angle_brackets(tmp_path):
    cues = (900, "Go <00:00.500>on."), (900, "Go on.\nGo <00:01.500>on.")
    lines = read_side(write_file(tmp_path / "a.vtt", format_webvtt(*cues)))
    assert list(lines) == ["Go on.", "Go on. Go on."]
    texts = "It ended in\n1989", "x < y or z > y", "7"
    cues = (f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{text}\n" for n, text in enumerate(texts, 1))
    assert list(read_side(write_text_lines(tmp_path / "a.srt", *cues))) == list(
        map(normalize_text, texts)
    )


CELL = st.text('ab ,;"\n', max_size=8).map("x{}.".format)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5), st.sampled_from(",;"))
def test_csv_round_trip(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("en", "de"), *rows])
    path = write_file(tmp_path_factory.getbasetemp() / "any.csv", text.getvalue())
    assert read_pairs(path) == [tuple(map(normalize_text, row)) for row in rows]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.sgm",
            '<refset><DOC docid="d"><p><seg id=1>One & two</seg>\n<seg id=2> 3 < 4 </seg></DOC>',
        ),
        (
            "a.xml",
            '<mteval><doc docid="d"><title>T</title><seg> One &amp;'
            " two</seg><seg>3 &lt; 4</seg></doc></mteval>",
        ),
        (
            "a.srt",
            "1\n00:00:01,000 --> 00:00:02,000\n<i>One</i>"
            " &\ntwo\n\n2\n00:00:03,000 --> 00:00:04,000\n3 < 4\n",
        ),
        (
            "a.vtt",
            "WEBVTT\n\nNOTE x\n\nfirst\n00:01.000 --> 00:02.000"
            " line:0\n<v Al>One &amp; two\n\nsecond\n00:03.000 --> 00:04.000\n3 &lt; 4\n",
        ),
    ],
    ids=[
        "sgm",
        "xml",
        "srt",
        "vtt",
    ],
)
def test_monolingual_formats_parse_to_same_lines(tmp_path, name, text):
    assert list(read_side(write_file(tmp_path / name, text))) == ["One & two", "3 < 4"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tsv", "One.\tEins.\nTwo.\tZwei.\nThree\tfour.\tDrei.\n", "line 3: 3 columns"),
        ("a.csv", 'en,de\nx,y\n"open,z\nv,w\n', "line 3: unexpected end"),
        ("a.csv", "en,de,fr\nx,y,z\n", "languages en, de, fr. Select two"),
        ("a.tsv", 'One.\tEins.\n"Two\nlines."\tZwei.\n', "line 2: a line break inside"),
        ("a.jsonl", '{"src": "a", "tgt": "b"}\n["a", "b"]', "line 2: not an object"),
        ("a.jsonl", '{"src": "a", "tgt": "\\ud800"}', "line 1: surrogates"),
        ("a.jsonl", '{"src": "a", "tgt": "b\\u0000"}', "sentence 1: a NUL"),
        ("a.json", '[\n{"src": "a", "tgt": "b"}]', "line 1: .* one JSON object on each line"),
        ("a.parquet", "not Parquet", "cannot read"),
        ("a.xlsx", "not a workbook", "cannot read"),
        ("a.xlf", TMX, "Expected XLIFF"),
        ("a.tmx", TMX[:-9], "line 6: not well-formed"),
        (
            "a.xml",
            '<!DOCTYPE d [<!ENTITY e SYSTEM "secret">]>\n<doc><seg>&e;</seg></doc>',
            "line 2: &e; is not",
        ),
        ("a.xml", "<a>" * 1000, "not well-formed"),
        ("a.xml", "<html/>", "no <doc>"),
        ("a.srt", "Just text.", "not SRT"),
        ("a.vtt", "WEBVTT\n\n00:01.000 -->:00:02.000\nHi", "line 3: Invalid cue"),
        ("a.zip", "not a zip", "cannot read"),
    ],
    ids=[
        "tsv-extra-column",
        "csv-unpaired-quote",
        "csv-three-languages",
        "tsv-line-break",
        "jsonl-array",
        "jsonl-lone-surrogate",
        "jsonl-nul",
        "json-multiline",
        "parquet-corrupt",
        "xlsx-corrupt",
        "xliff-without-units",
        "tmx-truncated",
        "xml-external-entity",
        "xml-deep-nesting",
        "xml-without-documents",
        "srt-without-cues",
        "vtt-invalid-timing",
        "zip-corrupt",
    ],
)
def test_invalid_file_error_states_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_file(tmp_path / name, text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_requires_encoding_option(tmp_path, encoding):
    path = write_file(tmp_path / "a.tsv", BILINGUAL_FILES["plain.tsv"], encoding)
    with pytest.raises(InputError, match=r"line 1: not UTF-8.*--encoding"):
        read_pairs(path)
    assert read_pairs(path, ReadOptions(encoding)) == PAIRS


def test_undecodable_bytes_error_states_line_number(tmp_path):
    with pytest.raises(InputError, match="line 2: not ASCII"):
        list(read_side(write_file(tmp_path / "a", "x\nBär"), read_options=ReadOptions("ascii")))


@pytest.mark.slow
def test_commands_and_recipes_apply_read_options(tmp_path):
    trace, _ = worked_traces.write_trace_files("A", tmp_path)
    rows = "".join(f"{reference};{source}\n" for source, _, reference in worked_traces.TRACES["A"])
    table = write_file(tmp_path / "test.csv", f"en;de\n{rows}", "utf-16")
    scores = run_cli_json(
        "evaluate", trace, "--reference", table, "--encoding", "utf-16", "--languages", "de,en"
    )
    assert scores["bleu"] == pytest.approx(75.148, abs=1e-3)
    write_file(tmp_path / "a.tmx", TMX)
    lines = "train: a.tmx", "valid: {source: test.csv, encoding: utf-16}", "workdir: run"
    run_cli("prepare", write_text_lines(tmp_path / "r.yml", *lines), "--until", "clean")
    assert read_text_lines(tmp_path / "run/clean/train.tgt") == [target for _, target in PAIRS]


@requires_shared_data
@pytest.mark.parametrize(
    ("name", "read_options", "expected_count"),
    [
        ("afr-eng.zip", None, 716),
        ("en-zh_health.txt.zip", ReadOptions(languages=("en", "zh")), 145),
        ("en-fr.txt.zip", ReadOptions(languages=("en", "fr")), 98),
        ("22004D0093.tmx.gz", ReadOptions(languages=("en", "cs")), 64),
        ("newstest2019-ende-ref.de.sgm", None, 75),
        ("wmt-sample-src-ref.xml", None, 59),
        ("sintel_en.srt", None, 26),
        ("sintel-de.vtt", None, 14),
    ],
    ids=[
        "anki",
        "moses-en-zh",
        "moses-en-fr",
        "tmx",
        "sgm",
        "wmt-xml",
        "srt",
        "vtt",
    ],
)
def test_real_samples_have_expected_pair_count(name, read_options, expected_count):
    pairs = read_pairs(SHARED_DIRECTORY / "data/formats" / name, read_options)
    assert len(pairs) == expected_count
    assert sum(map(all, pairs)) > expected_count / 2


@requires_shared_data
def test_iwslt_xml_matches_plain_text_and_document_ids():
    path = SHARED_DIRECTORY / "data/formats/IWSLT17.TED.dev2010.en-de.de.xml"
    for side, plain_name in (
        (CorpusSide.TARGET, "dev2010.de"),
        (CorpusSide.DOCUMENT, "dev2010.docs"),
    ):
        assert list(read_side(path, side)) == list(
            read_side(SHARED_DIRECTORY / "data/iwslt" / plain_name)
        )
