from collections import Counter

import numpy as np
import pysubs2
import pytest
import webvtt
from hypothesis import given
from hypothesis import strategies as st

from support.program import run_cli
from support.scripted import ScriptedTranslator
from unflicker import InputError
from unflicker.api.subtitle_translation import translate_subtitles
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Result
from unflicker.formats.corpus.reader import read_side


class AligningTranslator(ScriptedTranslator):
    """Each output token attends to the equal source token, ignoring case."""

    def __init__(self, script=str.upper, has_attention=True):
        super().__init__(script)
        self.vocabulary.prefix_tokens, self._has_attention = (), has_attention

    @property
    def sources(self):
        return [self.vocabulary.source.decode(request.source) for request in self.requests]

    def search(self, requests, options):
        def get_pieces(tokens):
            return np.char.lower([*self.vocabulary.source.to_pieces(tokens), "</s>"])

        for result in super().search(requests, options):
            request, [hypothesis] = self.requests[-1], result.hypotheses
            if request.needs_attention and self._has_attention:
                attention = get_pieces(hypothesis.tokens)[:, None] == get_pieces(request.source)
                hypothesis = hypothesis._replace(attention=attention.astype(np.float32))
            yield Result([hypothesis])


def format_cues(*texts, format_name="srt"):
    """Return a file with a cue of 900 ms in each second. None in `texts` skips a second."""
    separator, header = (",", "") if format_name == "srt" else (".", "WEBVTT\n\n")
    timed_texts = [(second, text) for second, text in enumerate(texts) if text is not None]
    return header + "".join(
        f"{number}\n00:00:{second:02}{separator}000 --> 00:00:{second:02}{separator}900\n{text}\n\n"
        for number, (second, text) in enumerate(timed_texts, 1)
    )


def translate_content(directory, content, formats=("srt", "srt"), translator=None, **options):
    source_path, output_path = directory / f"in.{formats[0]}", directory / f"out.{formats[1]}"
    source_path.write_bytes(content if isinstance(content, bytes) else content.encode())
    translator = translator or AligningTranslator()
    options.setdefault("guards", False)  # Scripted output need not attend to its source.
    translate_subtitles(translator, source_path, output_path, DecodingOptions(), **options)
    return output_path.read_text()


@pytest.mark.parametrize(
    ("texts", "expected_sources"),
    [
        (
            ["Last night the river has", "washed it away. We", "left."],
            ["Last night the river has washed it away.", "We left."],
        ),
        (
            ["- Ready\n- Not yet, since", "- it rains.\n- Pity"],
            ["Ready", "Not yet, since it rains.", "Pity"],
        ),
        (["- Well - I ran. - Why?", "-5 degrees."], ["Well - I ran.", "Why?", "-5 degrees."]),
        (
            ["[dog barks]\nI think", "(sighs) we can go."],
            ["dog barks", "sighs", "I think we can go."],
        ),
        (["ANNA: Ask your friend(s).", ">> No"], ["Ask your friend(s).", "No"]),
        (["LISTEN: IT IS LATE."], ["LISTEN: IT IS LATE."]),
        (["♪ Over the hill ♪", "♪ Under the sea ♪"], ["Over the hill", "Under the sea"]),
        (["I was about to...", "...call Dr.", "Jones."], ["I was about to call Dr. Jones."]),
        (
            ["Chapter One", None, "It was, I think,", None, "June."],
            ["Chapter One", "It was, I think, June."],
        ),
        (["私は昨日", "駅へ\n行った。"], ["私は昨日駅へ行った。"]),
    ],
)
def test_units_of_translation_are_sentences_turns_and_descriptions(
    tmp_path, texts, expected_sources
):
    translator = AligningTranslator()
    translate_content(tmp_path, format_cues(*texts), translator=translator)
    assert translator.sources == expected_sources
    assert [line.replace(" ", "") for line in read_side(tmp_path / "out.srt")] == [
        "".join(text.upper().split()) for text in texts if text
    ]


def test_text_without_punctuation_is_split_between_cues(tmp_path):
    translator = AligningTranslator()
    translate_content(
        tmp_path, format_cues(*["and so it goes on and on"] * 40), translator=translator
    )
    assert max(map(len, translator.sources)) < 300


@pytest.mark.parametrize(
    ("has_attention", "expected_first_cue"), [(True, "one two xx yy zz"), (False, "one two")]
)
def test_translation_is_distributed_by_attention_or_else_by_length(
    tmp_path, has_attention, expected_first_cue
):
    # The first cue's translation is longer than its source, and the second's is shorter.
    translator = AligningTranslator(lambda _: "one two xx yy zz end", has_attention)
    content = format_cues("one two xx yy zz", "quietly then end")
    translate_content(tmp_path, content, translator=translator)
    assert next(read_side(tmp_path / "out.srt")) == expected_first_cue


def test_words_move_to_next_cue_instead_of_third_line(tmp_path):
    first_text = " ".join(f"station{letter}" for letter in "abcdefghi")  # A line takes four.
    output = translate_content(tmp_path, format_cues(first_text, "and then home"))
    cues = pysubs2.SSAFile.from_string(output)
    assert [len(cue.plaintext.split()) for cue in cues] == [8, 4]


def test_inline_tag_follows_its_word_to_another_position(tmp_path):
    translator = AligningTranslator(lambda _: "we have the old car sold")
    output = translate_content(
        tmp_path, format_cues("we have <b>sold</b> the old car"), translator=translator
    )
    assert output == format_cues("we have the old car <b>sold</b>")


def test_omitted_clause_is_translated_into_its_own_cue(tmp_path):
    translator = AligningTranslator(lambda text: text.partition(",")[0].upper())
    texts = "we left the hall at noon,", "and nobody saw the old man again"
    output = translate_content(tmp_path, format_cues(*texts), translator=translator, guards=True)
    assert output == format_cues(*(text.upper().rstrip(",") for text in texts))


def test_single_word_is_repeated_in_each_cue_of_its_sentence(tmp_path):
    translator = AligningTranslator(lambda _: "Danke.")
    output = translate_content(tmp_path, format_cues("Thank", "you."), translator=translator)
    assert output == format_cues("Danke.", "Danke.")


SRT_TEMPLATE = """\
4
00:00:09,000 --> 00:00:12,000 X1:10 X2:90 Y1:5 Y2:20
{{\\an8}}<font face="Serif" color="#FF0000">{}</font>

9
00:00:01,000 --> 00:00:02,000

10
00:00:10,000 --> 00:00:11,000
<i>- {}
- {}</i>

"""
WEBVTT_TEMPLATE = """\
WEBVTT Film
Kind: captions

REGION
id:top

STYLE
::cue(.loud) {{ color: red; }}

intro
00:00:01.000 --> 00:00:02.000 region:top align:left
<v Anna>{}</v>
<v Ben><c.loud>{}</c></v>

NOTE checked twice

00:00:03.000 --> 00:00:04.000

00:00:05.000 --> 00:00:06.000
{} &amp; &lt;&gt;
"""


@pytest.mark.parametrize(
    ("format_name", "template"),
    [("srt", SRT_TEMPLATE), ("vtt", WEBVTT_TEMPLATE)],
    ids=["srt", "vtt"],
)
def test_only_text_changes(tmp_path, format_name, template):
    texts, translator = ["north gate", "is it open", "Yes"], AligningTranslator()
    output = translate_content(tmp_path, template.format(*texts), [format_name] * 2, translator)
    assert output == template.format(*map(str.upper, texts))
    assert translator.sources[:2] == texts[:2]


def test_formats_convert_with_position_and_color(tmp_path):
    output = translate_content(tmp_path, SRT_TEMPLATE.format("a", "b", "c"), ("srt", "vtt"))
    first, second = webvtt.from_string(output)
    assert (first.identifier, first.start, first.settings.line) == ("4", "00:00:09.000", "0")
    assert (second.identifier, second.raw_text) == ("10", "<i>- B\n- C</i>")
    output = translate_content(tmp_path, output, ("vtt", "srt"))
    assert '00:00:09,000 --> 00:00:12,000\n{\\an8}<font color="#ff0000">A</font>\n' in output


def test_ruby_annotations_and_word_timestamps_are_omitted(tmp_path):
    content = format_cues("<ruby>go<rt>gloss</rt></ruby> <00:00.500>on", format_name="vtt")
    assert translate_content(tmp_path, content, ("vtt", "vtt")).endswith("\nGO ON\n")


@pytest.mark.parametrize("source_format", ["srt", "vtt"])
@pytest.mark.parametrize("output_format", ["srt", "vtt"])
def test_translated_text_never_becomes_markup(tmp_path, source_format, output_format):
    text = "<b>a</b> --> &amp; {\\an8} \\N"
    content, translator = (
        format_cues("Hi.", format_name=source_format),
        AligningTranslator(lambda _: text),
    )
    output = translate_content(tmp_path, content, (source_format, output_format), translator)
    [cue] = webvtt.WebVTT.from_string(output, format=output_format)
    assert (cue.text.replace("\u2060", ""), str(cue.settings)) == (text, "")
    assert list(read_side(tmp_path / f"out.{output_format}")) == [text]


def test_right_to_left_translation_gets_marks_inside_tags(tmp_path):
    translator = AligningTranslator(lambda _: "New York גדולה.")
    content = format_cues("<i>New York is big.</i>")
    output = translate_content(tmp_path, content, translator=translator, languages=("en", "he"))
    assert output == format_cues("<i>\u200fNew York גדולה.\u200f</i>")


CLEAN_TEXTS = "It ended in\n1989", "- 7\n- Café?"
CLEAN_SRT = format_cues(*CLEAN_TEXTS)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        pytest.param(CLEAN_SRT.encode("utf-8-sig"), "utf-8", id="bom"),
        pytest.param(CLEAN_SRT.encode("utf-16"), "utf-16", id="utf-16"),
        pytest.param(CLEAN_SRT.replace("\n", "\r\n"), "utf-8", id="crlf"),
        pytest.param(CLEAN_SRT.replace("\n", "\r"), "utf-8", id="cr"),
        pytest.param(CLEAN_SRT.replace("\n\n", "\n").strip(), "utf-8", id="no-empty-lines"),
        pytest.param("\n" + CLEAN_SRT.replace("\n", " \n\n"), "utf-8", id="extra-empty-lines"),
        pytest.param(CLEAN_SRT.replace(",", ".").replace(" --> ", "-->"), "utf-8", id="timing"),
        pytest.param(CLEAN_SRT.replace("1\n", "").replace("2\n", ""), "utf-8", id="no-numbers"),
    ],
)
def test_srt_variant_gives_same_output_as_clean_file(tmp_path, content, encoding):
    expected = translate_content(tmp_path, CLEAN_SRT)
    assert expected == format_cues("IT ENDED IN 1989", "- 7\n- CAFÉ?")
    assert translate_content(tmp_path, content, encoding=encoding) == expected


def test_webvtt_without_empty_lines_keeps_cue_numbers(tmp_path):
    content = format_cues("One.", "Two.", format_name="vtt")
    output = translate_content(tmp_path, content.replace("\n\n", "\n"), ("vtt", "vtt"))
    assert output.strip() == content.upper().strip()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(CLEAN_SRT.encode("utf-16"), "--encoding .*utf-16", id="utf-16"),
        pytest.param(
            CLEAN_SRT.replace("01,000 -->", "01,000 ->"), "line 7: .* is not SRT", id="arrow"
        ),
        pytest.param(CLEAN_SRT.replace("01,900", "01"), "line 7: .* is not SRT", id="timestamp"),
        pytest.param(f"My film\n\n{CLEAN_SRT}", "line 1: .*'My film' is not SRT", id="title"),
        pytest.param(format_cues("word " * 2000), "00:00:00.000 has 9,999 characters", id="long"),
    ],
)
def test_invalid_file_is_rejected_without_output(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        translate_content(tmp_path, content)
    assert not (tmp_path / "out.srt").exists()


CUE_PARTS = [
    "go ",
    "Stop. ",
    "on",
    "\n",
    "- ",
    "[",
    "]",
    "<i>",
    "</i>",
    "<v A>",
    "...",
    "♪",
    "駅",
    "7",
    "<",
    "{\\an8}",
]
FORMAT = st.sampled_from(["srt", "vtt"])


@given(
    st.lists(st.lists(st.sampled_from(CUE_PARTS), max_size=8).map("".join), max_size=5),
    FORMAT,
    FORMAT,
)
def test_identity_translation_loses_no_text(tmp_path_factory, texts, source_format, output_format):
    def count_characters(name):
        return Counter("".join(read_side(directory / name)).replace(" ", ""))

    directory = tmp_path_factory.getbasetemp()
    texts = ["\n".join(filter(str.strip, f"{text} end.".split("\n"))) for text in texts]
    content = format_cues(*texts, format_name=source_format)
    translate_content(directory, content, (source_format, output_format), AligningTranslator(str))
    assert count_characters(f"out.{output_format}") >= count_characters(f"in.{source_format}")


def test_cli_translates_sentence_across_cues_and_keeps_plain_output(teacher, tmp_path):
    source_path = tmp_path / "film.srt"
    source_path.write_text(format_cues("<i>My father sold", "the old table.", "- Anna saw a book."))
    command = "translate", teacher, "-i", source_path
    run_cli(*command, "-o", tmp_path / "film.de.vtt")
    cues = pysubs2.load(tmp_path / "film.de.vtt")
    sentences = run_cli(
        "translate", teacher, stdin="My father sold the old table.\nAnna saw a book."
    )
    first, second = sentences.stdout.splitlines()
    assert [(cue.start, cue.end) for cue in cues] == [(0, 900), (1000, 1900), (2000, 2900)]
    assert [f"{cues[0].plaintext} {cues[1].plaintext}", cues[2].plaintext] == [first, f"- {second}"]
    assert "Vater" in cues[0].plaintext
    assert "Tisch" in cues[1].plaintext
    assert len(run_cli(*command).stdout.splitlines()) == 3


@pytest.mark.parametrize(
    ("options", "message"), [("", "--input must be an .srt"), ("-i a.srt --n-best 2", "--n-best")]
)
def test_cli_rejects_subtitle_output_without_cues(random_model, tmp_path, options, message):
    arguments = "translate", random_model, "-o", tmp_path / "out.srt", *options.split()
    assert message in run_cli(*arguments, expected_status=2).stderr
