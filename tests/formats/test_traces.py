import json

import pytest

from support import worked_traces
from support.paths import SHARED_DIRECTORY, requires_shared_data, write_text_lines
from unflicker.common.errors import InputError
from unflicker.formats.tables import Column, Table
from unflicker.formats.traces.detect import read_any_trace
from unflicker.formats.traces.segments import read_segments
from unflicker.formats.traces.sltev import read_transcript


def format_update(**fields):
    return json.dumps({"id": 0, "source": "a", "output": "x", "final": True} | fields)


def test_trace_round_trip(tmp_path):
    trace, _ = worked_traces.write_trace_files("A", tmp_path)
    assert read_any_trace(trace).sentences == worked_traces.get_sentences("A")


def test_headerless_trace_with_interleaved_sentences_is_sorted_by_id(tmp_path):
    path = write_text_lines(
        tmp_path / "t",
        format_update(id=7, final=False),
        "",
        format_update(id=2, extra=1),
        format_update(id=7),
    )
    assert [[update.id for update in sentence] for sentence in read_any_trace(path).sentences] == [
        [2],
        [7, 7],
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "contains no updates"),
        (["just text"], "line 1: Invalid JSON"),
        ([format_update(), "[" * 100_000], "line 2: Invalid JSON"),
        ([format_update(), '{"id": 1, "source": "b"}'], "line 2: output: Field required"),
        ([format_update(), format_update(id=1, output=5)], "line 2: output"),
        ([format_update(), format_update(id=1, time=float("nan"))], "line 2: time"),
        ([format_update(time=1e308)], "line 1: time"),
        (["C 1e308 0 1 a"], "line 1: expected"),
        ([format_update(), format_update()], "line 2: sentence 0 has already had its final"),
        ([format_update(final=False), format_update(id=1)], "line 1: sentence 0 ends without"),
        ([format_update(output="x " * 10_001)], "line 1: 10,001 words"),
        (['{"format": "unflicker-trace", "version": 2}', format_update()], "line 1: .*version 2"),
        (["P 1 0 1 a", "C 2 zero 2 a b"], "line 2: expected"),
        (["C 1 0 1 a", "P 2 0 2 b"], "line 2: the last sentence has no C line"),
    ],
    ids=[
        "empty",
        "not-json",
        "deep-nesting",
        "missing-output",
        "non-string-output",
        "nan-time",
        "huge-time",
        "slt-huge-time",
        "reused-id",
        "missing-final",
        "too-many-words",
        "unknown-version",
        "slt-non-numeric-time",
        "slt-truncated",
    ],
)
def test_invalid_trace_error_states_line_number(tmp_path, lines, message):
    with pytest.raises(InputError, match=message):
        read_any_trace(write_text_lines(tmp_path / "trace", *lines))


def test_slt_reader_keeps_empty_output_and_converts_centiseconds(tmp_path):
    [sentence] = read_any_trace(
        write_text_lines(tmp_path / "x", "P 150 0 100", "C 250.5 0 200 a b")
    ).sentences
    assert [(update.output, update.time, update.end) for update in sentence] == [
        ("", 1.5, 1),
        ("a b", 2.505, 2),
    ]


def test_transcript_word_times_are_interpolated(tmp_path):
    [segment] = read_transcript(write_text_lines(tmp_path / "x", "P 100 200 a", "C 100 400 a b c"))
    assert segment.word_end_times == [2, 3, 4]


@requires_shared_data
def test_sltev_samples_are_parsed():
    directory = SHARED_DIRECTORY / "data/streams/sltev"
    assert len(read_any_trace(directory / "sample.en.cs.slt").sentences) == 3
    assert len(read_transcript(directory / "sample.en.OStt")) == 4


def format_emission(seconds, generated, deleted=""):
    fields = {"generated_tokens": generated.split(), "deleted_tokens": deleted.split()}
    return json.dumps({"id": 0, "total_audio_processed": seconds, "computation_time": 0.5} | fields)


def test_simulstream_log_is_split_only_where_no_deletion_crosses(tmp_path):
    log = write_text_lines(
        tmp_path / "log",
        '{"model_loading_time": 1.2}',
        '{"id": 0, "metadata": {"wav_name": "a.wav"}}',
        format_emission(1, "He slept. Then"),
        format_emission(2, "fell asleep. Then he woke. It", "slept. Then"),
        format_emission(3, "Rain fell.", "It"),
    )
    assert [
        [(update.time, update.output) for update in sentence]
        for sentence in read_any_trace(log).sentences
    ] == [
        [(1, "He slept. Then"), (2, "He fell asleep.")],
        [(2, "Then he woke.")],
        [(2, "It"), (3, "Rain fell.")],
    ]


def test_simulstream_reader_joins_subwords_and_rejects_invalid_deletions(tmp_path):
    log = write_text_lines(tmp_path / "log", format_emission(1, "▁fell ▁a sleep"))
    assert read_any_trace(log).sentences[0][0].output == "fell asleep"
    with pytest.raises(InputError, match="line 2: deleted_tokens"):
        read_any_trace(
            write_text_lines(log, format_emission(1, "a b"), format_emission(2, "c", "a"))
        )


def test_table_export_escapes_text_and_splits_intervals():
    columns = [
        Column("name", "system"),
        Column("gain", "gain, %", "+.1f"),
        Column("bounds", "95%", "+.1f", is_interval=True),
        Column("none", "unused"),
    ]
    records = [{"name": r"=cmd|\x_1", "gain": -1.25, "bounds": (-2, 1)}, {"name": "a to b"}]
    table = Table.from_records("t", "T", columns, records)
    assert table.to_csv().splitlines() == [
        'system,"gain, %",95% low,95% high',
        r"'=cmd|\x_1,-1.2,-2.0,1.0",
        "a to b,,,",
    ]
    assert r"=cmd\textbar{}\textbackslash{}x\_1 & -1.2 & -2.0 to +1.0 \\" in table.to_latex()


def format_instance(**fields):
    defaults = {"index": 0, "prediction": "x y z", "delays": [1, 1, 2], "source": "a b c"}
    return json.dumps(defaults | {"source_length": 3} | fields)


def test_simuleval_instances_are_converted_in_index_order(tmp_path):
    unspaced = format_instance(prediction="犬が 走る", delays=[2, 2, 3, 3], reference="犬")
    write_text_lines(tmp_path / "instances.log", format_instance(index=1), unspaced)
    trace = read_any_trace(tmp_path)
    assert [
        [(update.source, update.output, update.final) for update in sentence]
        for sentence in trace.sentences
    ] == [
        [("a b", "犬が", False), ("a b c", "犬が 走る", True)],
        [("a", "x y", False), ("a b", "x y z", False), ("a b c", "x y z", True)],
    ]
    assert trace.references == ["犬", ""]
    assert trace.header == {"unit": "chars"}


def test_simuleval_speech_instance_has_time_and_compute_seconds(tmp_path):
    speech = {"source": ["a.wav", "16 kHz"], "source_length": 2500, "delays": [1000, 1000, 2000]}
    log = write_text_lines(tmp_path / "log", format_instance(**speech, elapsed=[1100, 1100, 2400]))
    [sentence] = read_any_trace(log).sentences
    assert [(update.time, update.compute_seconds, update.output) for update in sentence] == [
        (1, 0.1, "x y"),
        (2, 0.3, "x y z"),
    ]
    assert (sentence[-1].start, sentence[-1].end) == (0, 2.5)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"index": 0}, "duplicate instance 0"),
        ({"delays": [1, 2]}, "2 delays match neither"),
        ({"delays": [2, 1, 3]}, "delays must be non-decreasing"),
        ({"delays": [1, 2, 900]}, "source_length and delays must count the 3 words"),
        ({"source_length": 900}, "source_length and delays must count"),
        ({"prediction": None}, "prediction"),
    ],
    ids=[
        "duplicate-index",
        "wrong-delay-count",
        "decreasing-delays",
        "delay-out-of-range",
        "wrong-source-length",
        "null-prediction",
    ],
)
def test_invalid_instance_error_states_line_number(tmp_path, fields, message):
    with pytest.raises(InputError, match=f"line 2: {message}"):
        read_any_trace(
            write_text_lines(
                tmp_path / "log", format_instance(), format_instance(**{"index": 1} | fields)
            )
        )


def test_yaml_and_json_parse_to_same_segments(tmp_path):
    entries = [{"wav": "dir/a.wav", "offset": 1.5, "duration": 2, "speaker_id": "x"}]
    yaml_lines = "- duration: 2", "  offset: 1.5", "  wav: dir/a.wav"
    for lines in ([json.dumps(entries, indent="\t")], yaml_lines):
        [segment] = read_segments(write_text_lines(tmp_path / "segments", *lines))
        assert (segment.recording, segment.offset, segment.end) == ("a", 1.5, 3.5)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("- {wav: a.wav, offset: 3}", "line 3: duration: Field required"),
        ("- {wav: b.wav, offset: 3, duration: 0}", "line 3: duration"),
        ("- {wav: a.wav, offset: 3, duration: 1}", "line 3: the segments of a are not contiguous"),
        ("- " + "[" * 100_000, "line 3"),
        ("- text", "line 3: expected a list of segments"),
        ("- {wav: 'a", "not readable YAML"),
    ],
    ids=[
        "missing-duration",
        "zero-duration",
        "non-contiguous",
        "deep-nesting",
        "scalar-entry",
        "unclosed-quote",
    ],
)
def test_invalid_segment_error_states_line_number(tmp_path, last_line, message):
    valid_lines = (f"- {{wav: {name}.wav, offset: 0, duration: 1}}" for name in "ab")
    with pytest.raises(InputError, match=message):
        read_segments(write_text_lines(tmp_path / "segments", *valid_lines, last_line))
