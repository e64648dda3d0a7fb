import json
from dataclasses import replace

import pytest
from sacrebleu import BLEU

from support.paths import SHARED_DIRECTORY, requires_shared_data, write_text_lines
from support.program import run_cli_json
from support.worked_traces import PAIRS, create_sentence, write_synthetic_trace
from unflicker import InputError, evaluate
from unflicker.formats.traces.sltev import TICKS_PER_SECOND
from unflicker.formats.traces.trace import Trace, Update
from unflicker.pipelines.corpus.synthetic import generate_synthetic_pairs

TARGETS = [target for _, target in PAIRS]


def create_final_trace(*outputs):
    return Trace([[Update(index, "a", output, True)] for index, output in enumerate(outputs)])


def test_recorded_displays_are_scored_unless_rule_is_replayed():
    first, last = create_sentence("cats sleep", "Katzen fressen viel / Katzen schlafen")
    trace = Trace([[replace(first, display="Katzen"), last]])
    assert evaluate(trace)["ne"] == 0
    assert "|display:shown|" in evaluate(trace)["signature"]
    assert evaluate(trace, raw=True)["ne"] == 1
    assert evaluate(trace, mask=1)["ne"] == 0.5
    assert [point["ne"] for point in evaluate(trace, sweep=True)["curve"][:3]] == [1, 0.5, 0]


def test_unfinished_sentence_is_scored_on_displayed_text(tmp_path):
    updates = [Update(0, "a", "x", time=1), Update(0, "a b", "x y z", display="x y", time=2)]
    transcript = write_text_lines(tmp_path / "spoken", f"C 0 {2 * TICKS_PER_SECOND} a b")
    summary = evaluate(Trace([updates]), ["x y"], transcript=transcript)
    assert summary["final_tokens"] == 2
    assert summary["chrf"] == 100
    assert summary["lag_seconds"] == 0
    assert evaluate(Trace([updates]), transcript=transcript, mask=2)["final_tokens"] == 1


def test_extended_word_counts_in_ne_but_not_in_ne_without_growth():
    sentence = create_sentence("a b c", "Die Katze / Die Katze, die / Die Kuh, die muht")
    summary = evaluate(Trace([sentence]))
    assert summary["ne"] == 3 / 4
    assert summary["ne_without_growth"] == 2 / 4


@pytest.mark.parametrize(
    ("output", "reference", "tokenizer"),
    [
        ("我们在2020年买了GPU。", "我们于2020年购买了GPU・CPU。", "zh"),
        ("猫がよく寝ている。", "猫がよく寝ていた。", "char"),
        ("แมวกำลังนอน", "แมวกำลังหลับ", "char"),
        ("Tokio (東京) ist sehr, sehr groß.", "Tokio ist sehr, sehr groß.", "13a"),
    ],
    ids=["Chinese", "Japanese", "Thai", "German with kanji"],
)
def test_bleu_tokenizer_is_detected_from_script(output, reference, tokenizer):
    summary = evaluate(create_final_trace(output), [reference])
    assert f"|tok:{tokenizer}|" in summary["bleu_signature"]
    assert summary["bleu"] == BLEU(tokenize=tokenizer).corpus_score([output], [[reference]]).score


def test_default_unit_is_detected_from_script():
    trace = Trace([create_sentence("x y", "猫在吃鱼。鸟 / 猫在吃鱼。鸟飞走了。")])
    summary = evaluate(trace, ["猫在吃鱼。", "鸟飞走了。"], resegment=True)
    assert summary["bleu"] == pytest.approx(100)
    assert summary["ne"] == 0
    assert summary["signature"].startswith("unit:chars|")
    assert evaluate(trace, unit="words")["ne"] == 1


@pytest.mark.slow
def test_cli_uses_all_references_and_specified_tokenizer(tmp_path):
    outputs = "Die Katze schläft auf dem Sofa.", "Ein Vogel singt im Baum."
    create_final_trace(*outputs).save(tmp_path / "trace")
    first = write_text_lines(tmp_path / "first", outputs[0], "Ein Vogel zwitschert im Baum.")
    second = write_text_lines(tmp_path / "second", "Die Katze ruht auf dem Sofa.", outputs[1], "")
    options = "--reference", first, "--reference", second, "--tokenize", "INTL"
    summary = run_cli_json("evaluate", tmp_path / "trace", *options)
    assert summary["bleu"] == pytest.approx(100)
    assert summary["bleu_signature"].startswith("nrefs:2|case:mixed|eff:no|tok:intl|")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"references": [["a"], ["a", "b"]]}, "differ in line count"),
        ({"references": ["b"], "tokenize": "moses"}, "expected one of none, zh, 13a"),
        ({"references": ["a"]}, "the reference is the trace's source"),
        ({"tokenize": "zh"}, "--tokenize requires --reference"),
        ({"raw": True, "policy": "policy.json"}, "--raw and --policy are mutually exclusive"),
    ],
    ids=["line counts", "unknown tokenizer", "source as reference", "no reference", "raw policy"],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        evaluate(create_final_trace("b"), **options)


@pytest.mark.parametrize("resegment", [False, True])
@pytest.mark.parametrize(
    "unrelated",
    [
        [target for _, target in generate_synthetic_pairs(80)[40:]],
        [source.upper() for source, _ in PAIRS],
    ],
    ids=["other sentences", "another language"],
)
def test_unrelated_reference_is_rejected_unless_trusted(tmp_path, unrelated, resegment):
    trace = write_synthetic_trace(tmp_path / "trace", error_rate=0.5)
    assert evaluate(trace, TARGETS, resegment=resegment)["bleu"] < 25
    for references in (unrelated, [TARGETS, unrelated]):
        with pytest.raises(InputError, match="does not match"):
            evaluate(trace, references, resegment=resegment)
    assert evaluate(trace, unrelated, resegment=resegment, trust_reference=True)["bleu"] < 3


def test_simuleval_speech_log_is_scored_in_seconds_against_embedded_references(tmp_path):
    instance = {"prediction": "a b c", "reference": "a b c d", "source": ["x.wav"]}
    timing = {"delays": [1000, 3000, 4000], "source_length": 4000}
    summary = evaluate(write_text_lines(tmp_path / "instances.log", json.dumps(instance | timing)))
    expected = {
        "laal_seconds": 5 / 3,
        "al_seconds": 4 / 3,
        "yaal_seconds": 1.5,
        "ap_reference": 0.5,
    }
    assert {name: summary[name] for name in expected} == pytest.approx(expected)


def test_segments_provide_latency_for_multiple_recordings(tmp_path):
    def generate_log_lines(stream_id, name, steps):
        yield json.dumps({"id": stream_id, "metadata": {"wav_name": f"audio/{name}.wav"}})
        for seconds, text in steps.items():
            step = {"total_audio_processed": seconds, "generated_tokens": text.split()}
            yield json.dumps({"id": stream_id, "computation_time": 0} | step)

    late = generate_log_lines(0, "late", {2: "Guten", 5: "Abend"})
    early = generate_log_lines(1, "early", {11: "Der", 13: "Hund Katzen", 14: "schlafen"})
    log = write_text_lines(tmp_path / "log", *late, *early)
    spans = ("early", 10, 2), ("early", 12, 2), ("late", 0, 4)
    lines = ["- {{wav: {}.wav, offset: {}, duration: {}}}".format(*span) for span in spans]
    references = ["Der Hund", "Katzen schlafen", "Guten Abend"]
    summary = evaluate(log, references, segments=write_text_lines(tmp_path / "segments", *lines))
    assert summary["chrf"] == 100
    # LongYAAL excludes the words that are emitted at or after the end of their recording.
    assert summary["laal_seconds"] == pytest.approx((1.5 + 1 + 2.5) / 3)
    assert summary["yaal_seconds"] == pytest.approx((1.5 + 1 + 2) / 3)
    with pytest.raises(InputError, match="differ in their recordings: late"):
        evaluate(log, references[:2], segments=write_text_lines(tmp_path / "segments", *lines[:2]))


@requires_shared_data
@pytest.mark.parametrize(
    ("trace", "reference", "resegment", "expected"),
    [
        ("zh-latin.jsonl", "zh-latin.ref", False, {"bleu": 20.04}),
        ("zh-trace.jsonl", "zh.ref", True, {"bleu": 100, "ne": 0}),
        ("shown.jsonl", None, False, {"ne": 0}),
        ("instances.log", None, False, {"al_reference": 2, "dal": 2, "ap": 8 / 9, "bleu": 100}),
        ("simulstream-append-only.jsonl", None, False, {"ne": 0.5, "ne_without_growth": 0}),
    ],
    ids=["Chinese with Latin", "Chinese resegmented", "displays", "SimulEval", "simulstream"],
)
def test_shared_cases_have_expected_scores(trace, reference, resegment, expected):
    directory = SHARED_DIRECTORY / "cases/scoring"
    summary = evaluate(directory / trace, reference and directory / reference, resegment=resegment)
    assert {name: summary[name] for name in expected} == pytest.approx(expected, abs=0.005)
