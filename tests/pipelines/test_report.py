import csv
import json
import re
import shutil
import subprocess
import tarfile

import pytest

from support import worked_traces
from support.paths import REPOSITORY_ROOT, read_text_lines, write_text_lines
from support.program import run_cli
from support.worked_traces import PAIRS, create_sentence, write_synthetic_trace
from unflicker import InputError, evaluate
from unflicker.evaluation.references import ReferenceData
from unflicker.formats.traces.detect import read_any_trace
from unflicker.formats.traces.trace import write_trace
from unflicker.pipelines.report.charts import Chart
from unflicker.pipelines.report.from_traces import write_report_from_paths
from unflicker.pipelines.report.measure import build_test_set_results, evaluate_system
from unflicker.pipelines.report.page import write_report
from unflicker.pipelines.report.schema import Results
from unflicker.pipelines.report.stored import read_results

pytestmark = pytest.mark.slow

HTML_INJECTION = "</script><img/src=x/onerror=window.hit=1>"
REFERENCE_DATA = ReferenceData([target for _, target in PAIRS])
RELEASED_ARCHIVES = sorted(REPOSITORY_ROOT.glob("tests/released/*.tar.xz"))
LONG_NAME = "a_system_with_a_very_long_name_" * 3


def skip_without(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program} on the PATH")


def read_test_set(directory):
    return json.loads((directory / "results.json").read_text())["tests"]["test"]


def read_csv_rows(path):
    return list(csv.DictReader(read_text_lines(path)))


def write_run_report(directory, systems, **fields):
    tests = {"test": build_test_set_results(systems)}
    return write_report(directory, Results(tests=tests, **fields), {"test": systems})


def read_released_results(archive_path):
    with tarfile.open(archive_path) as archive:
        return json.load(archive.extractfile("ende/report/results.json"))


@pytest.fixture(scope="module")
def large_report(tmp_path_factory):
    """Return a directory with the traces of eight varied systems, and their report in `out`."""
    directory = tmp_path_factory.mktemp("crowded")
    for k, errors in ((1, 0.3), (2, 0.1), (4, 0)):
        rule = {"kind": "wait-k", "k": k}
        write_synthetic_trace(
            directory / f"wait-k/{k}.jsonl", 0, errors, masked_word_count=k, display=rule
        )
    traces = [
        write_synthetic_trace(directory / "plain.jsonl", 0.9, 0.05),
        write_synthetic_trace(directory / "policy.jsonl", error_rate=0.2, masked_word_count=1),
        write_synthetic_trace(directory / "timed.jsonl", seconds_per_word=0.4),
        write_synthetic_trace(directory / "mono-0.5.jsonl", 0.3),
        write_synthetic_trace(directory / "生徒モデル.jsonl", 0.2),
        write_synthetic_trace(directory / f"{LONG_NAME}.jsonl", 0.1),
        write_synthetic_trace(directory / "[offline] 100% & ő#.jsonl", masked_word_count=99),
        directory / "wait-k",
    ]
    write_report_from_paths(traces, directory / "out", REFERENCE_DATA)
    return directory


@pytest.fixture(scope="module")
def small_report(tmp_path_factory):
    """Return the report of two systems on two sentences, with markup in a name and an output."""
    directory = tmp_path_factory.mktemp("report")
    first, reference = worked_traces.write_trace_files("A", directory)
    second = directory / "=<b>$x_$.jsonl"
    steady = create_sentence("ich habe den Hund gesehen", "I / I / I / I / I saw the dog")
    injected = create_sentence("er schlief ein", "he / he / he", 1)
    injected[-1].output = HTML_INJECTION
    write_trace(second, steady + injected, {})
    printed = run_cli("report", first, second, "--reference", reference, "-o", directory / "out")
    assert "flickers" in printed.stdout
    return directory / "out"


def test_results_tables_and_figures_are_written(small_report):
    results = read_test_set(small_report)
    first, second = results["systems"]
    assert (first["ne"], first["ne_wording"], first["ne_order"]) == pytest.approx((4 / 7, 4 / 7, 0))
    assert [point["mask"] for point in second["curve"]] == list(range(11))
    assert "Significance is not tested: that needs 10 sentences." in results["omissions"]
    assert read_text_lines(small_report / "test-summary.csv")[2].startswith("'=<b>")
    assert r"\$x\_\$" in (small_report / "test-summary.tex").read_text()
    assert (small_report / "test-quality-lag.pdf").read_bytes().startswith(b"%PDF")


def test_report_metrics_match_evaluate(large_report):
    for system in read_test_set(large_report / "out")["systems"][:3]:
        expected = evaluate(large_report / f"{system['name']}.jsonl", REFERENCE_DATA.references)
        assert {name: system[name] for name in expected} == json.loads(json.dumps(expected))


def test_each_system_is_compared_at_equal_lag_or_skipped_with_reason(large_report):
    results = read_test_set(large_report / "out")
    names = [system["name"] for system in results["systems"]]
    assert [pair["system"] for pair in results["differences"]] == names[1:]
    assert {pair["system"] for pair in results["comparisons"]} == {*names[1:6], "wait-k"}
    [omission] = results["omissions"]
    assert re.search(r"offline.*not compared at equal lag: their lags .* do not overlap", omission)
    assert [point["k"] for point in results["systems"][-1]["curve"]] == [1, 2, 4]


def test_headline_states_flicker_gain_and_bleu_loss(tmp_path):
    traces = (
        write_synthetic_trace(tmp_path / "flickering", 0.9),
        write_synthetic_trace(tmp_path / "stable", 0, error_rate=0.2),
    )
    results = write_report_from_paths(traces, tmp_path / "out", REFERENCE_DATA)["tests"]["test"]
    baseline, system = results["systems"]
    assert results["findings"][0].endswith(
        f"“stable” never flickers, while “flickering” has NE {baseline['ne']:.3f}. “stable” loses "
        f"{100 - system['bleu']:.1f} BLEU ({system['bleu']:.1f} against 100.0, p = 0.002)."
    )
    [row] = read_csv_rows(tmp_path / "out/test-quality.csv")
    low, middle, high = (
        row[f"BLEU difference{suffix}"] for suffix in (", 95% low", "", ", 95% high")
    )
    assert float(low) < float(middle) < float(high) < 0


def test_lag_near_baseline_has_bounds(tmp_path):
    curves = {"rising": (0.3, 0.1, 0), "poor": (0.3, 0.2), "good": (0, 0.1)}
    for name, errors in curves.items():
        for k, error_rate in enumerate(errors, 1):
            write_synthetic_trace(
                tmp_path / f"{name}/{k}.jsonl", 0, error_rate, masked_word_count=k, display={"k": k}
            )
    traces = [write_synthetic_trace(tmp_path / "offline", 0), *(tmp_path / name for name in curves)]
    results = write_report_from_paths(traces, tmp_path / "out", REFERENCE_DATA)["tests"]["test"]
    _, lower_point, upper_point = results["systems"][1]["curve"]
    expected = upper_point["al"] - (upper_point["al"] - lower_point["al"]) * 0.3 / (
        100 - lower_point["bleu"]
    )
    rising, poor, _ = results["differences"]
    low, high = rising["lag_near_baseline_bounds"]
    assert low < rising["lag_near_baseline"] == pytest.approx(expected)
    assert expected < high
    assert poor["lag_near_baseline"] is None
    assert poor["lag_near_baseline_bounds"] == (None, None)
    rising_finding, poor_finding, good_finding = results["findings"][-3:]
    assert f"(95%: {low:.1f} to {high:.1f})" in rising_finding
    assert "does not come within" in poor_finding
    assert "already at its least" in good_finding


def test_differently_segmented_timed_traces_are_compared_in_seconds(tmp_path):
    joined = [tuple(map(" ".join, zip(*PAIRS[n : n + 2], strict=True))) for n in range(0, 40, 2)]
    traces = (
        write_synthetic_trace(tmp_path / "a", 0.9, seconds_per_word=0.4),
        write_synthetic_trace(tmp_path / "b", seconds_per_word=0.4, pairs=joined),
    )
    results = write_report_from_paths(traces, tmp_path / "out", REFERENCE_DATA)["tests"]["test"]
    assert {pair["lag_name"] for pair in results["comparisons"]} == {"lag_seconds"}


def test_trace_without_common_lag_metric_gets_separate_figure(tmp_path):
    lines = (f"C {n + 2}00 {n}00 {n + 1}00 {target}" for n, (_, target) in enumerate(PAIRS))
    traces = (
        write_synthetic_trace(tmp_path / "text", 0),
        write_text_lines(tmp_path / "speech", *lines),
    )
    results = write_report_from_paths(traces, tmp_path / "out")
    assert {"test-flicker-lag.pdf", "test-flicker-lag-in-words.pdf"} <= set(results["files"])
    assert "no lag metric in common" in results["tests"]["test"]["omissions"][0]
    assert (
        "“speech”, because it needs a lag in source words"
        in (tmp_path / "out/index.html").read_text()
    )


def test_mono_students_are_plotted_separately_with_teacher(tmp_path):
    trace = read_any_trace(write_synthetic_trace(tmp_path / "a", 0))
    baselines = {"teacher, plain": None, "mono-0, plain": "teacher, plain", "mono-0.5": None}
    systems = [
        evaluate_system(name, [trace], ReferenceData(), baseline=baseline)
        for name, baseline in baselines.items()
    ]
    write_run_report(tmp_path, systems)
    for stem, expected in (
        ("test-flicker-lag", ["teacher, plain", "mono-0.5"]),
        ("test-mono-plain-flicker-lag", ["teacher, plain", "mono-0, plain"]),
    ):
        svg = (tmp_path / f"{stem}.svg").read_text()
        assert [name for name in baselines if name in svg] == expected


@pytest.mark.parametrize(
    ("seconds_per_word", "pairs", "message"),
    [
        (None, PAIRS[:-1], "sentence 40 is"),
        (None, [PAIRS[1], *PAIRS[1:]], "sentence 1 is"),
        (0.4, PAIRS[::-1], "their word overlap is too low"),
    ],
    ids=["missing-sentence", "changed-sentence", "unrelated-speech"],
)
def test_traces_of_different_sentences_are_rejected(tmp_path, seconds_per_word, pairs, message):
    traces = (
        write_synthetic_trace(tmp_path / "a"),
        write_synthetic_trace(tmp_path / "b", seconds_per_word=seconds_per_word, pairs=pairs),
    )
    with pytest.raises(InputError, match=f"are of different sentences: {message}"):
        write_report_from_paths(traces, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_reference_is_rejected_only_if_no_system_matches(tmp_path):
    good, unrelated = (
        write_synthetic_trace(tmp_path / "good", 0),
        write_synthetic_trace(tmp_path / "unrelated", 0, error_rate=1),
    )
    with pytest.raises(InputError, match="does not match the reference"):
        write_report_from_paths([unrelated], tmp_path / "out", REFERENCE_DATA)
    assert write_report_from_paths([unrelated, good], tmp_path / "out", REFERENCE_DATA)["tests"][
        "test"
    ]["differences"]


def downgrade_to_0_1_0(results):
    """Return `results` without the keys that release 0.1.0 did not write."""
    test = results["tests"]["test"]
    for system in test["systems"]:
        del system["baseline"], system["varied"]
        system["curve"] = [{k: p[k] for k in ("mask", "ne", "al")} for p in system["curve"]]
    test = {key: test[key] for key in ("sentences", "systems", "comparisons")}
    return {"format": "unflicker-results", "version": 1, "tests": {"test": test}}


def test_rewriting_removes_stale_files_and_keeps_user_files(large_report, tmp_path):
    shutil.copytree(large_report / "out", output_directory := tmp_path / "out")
    write_text_lines(output_directory / "notes.tex", "mine")
    results = write_report_from_paths([large_report / "plain.jsonl"], output_directory)
    expected = {*results["files"], "index.html", "results.json", "notes.tex"}
    assert {path.name for path in output_directory.iterdir()} == expected
    assert "test-equal-lag.csv" not in expected


def test_rewriting_removes_stale_files_of_release_0_1_0(large_report, tmp_path):
    write_text_lines(
        tmp_path / "results.json",
        '{"format": "unflicker-results", "version": 1, "tests": {"test": {}}}',
    )
    stale = write_text_lines(tmp_path / "test-equal-lag.tex", "old")
    write_report_from_paths([large_report / "policy.jsonl"], tmp_path)
    assert not stale.exists()


@pytest.mark.parametrize("name", ["index.html", "test-summary.csv"])
def test_user_file_is_not_overwritten(tmp_path, name):
    trace, _ = worked_traces.write_trace_files("A", tmp_path)
    with pytest.raises(InputError, match=f"{name} is not from a report"):
        write_report_from_paths([trace], write_text_lines(tmp_path / name, "mine").parent)


def test_non_numeric_header_settings_are_tolerated(tmp_path):
    trace, _ = worked_traces.write_trace_files("A", tmp_path)
    settings = '"beta": NaN, "display": {"threshold": "high"}'
    write_text_lines(
        trace,
        f'{{"format": "unflicker-trace", "version": 1, {settings}}}',
        *read_text_lines(trace)[1:],
    )
    [system] = write_report_from_paths([trace], tmp_path / "report")["tests"]["test"]["systems"]
    assert (system["ne"], system["settings"]["beta"]) == (pytest.approx(4 / 7), None)


def test_seeds_are_joined_across_releases_with_spread(tmp_path):
    runs, run_results = [tmp_path / f"run-{seed}" for seed in range(3)], []
    for seed, run in enumerate(runs):
        teacher, student = (
            read_any_trace(write_synthetic_trace(run / name, *rates, seed=seed))
            for name, rates in (("teacher", (0.9, 0.1)), ("student", (0.2, 0.3)))
        )
        systems = [
            evaluate_system("teacher", [teacher], REFERENCE_DATA),
            evaluate_system("student", [student], REFERENCE_DATA, baseline="teacher"),
        ]
        run_results.append(build_test_set_results(systems).to_json())
        results = {"format": "unflicker-results", "version": 1, "tests": {"test": run_results[-1]}}
        (run / "report").mkdir()
        write_text_lines(
            run / "report/results.json",
            json.dumps(results if seed else downgrade_to_0_1_0(results)),
        )
    joined = write_report_from_paths(runs, tmp_path / "out")["tests"]["test"]
    bleus = sorted(results["systems"][1]["bleu"] for results in run_results)
    student = joined["systems"][1]
    assert student["bleu"] == pytest.approx(sum(bleus) / 3)
    assert student["bleu_range"] == (bleus[0], bleus[-1])
    assert student["varied"] == "mask"
    first = joined["comparisons"][0]
    ne_values = [
        c["ne"] for run in run_results for c in run["comparisons"] if c["lag"] == first["lag"]
    ]
    assert first["ne"] == pytest.approx(sum(ne_values) / 3)
    assert float(read_csv_rows(tmp_path / "out/test-quality-spread.csv")[1]["BLEU, SD"]) > 0
    for paths, output_directory, message in (
        ([runs[0], runs[0]], tmp_path / "twice", "have identical results"),
        (runs, runs[0] / "report", "is an input"),
        ([runs[0], runs[1] / "student"], tmp_path / "mixed", "either traces or runs"),
    ):
        with pytest.raises(InputError, match=message):
            write_report_from_paths(paths, output_directory)


def assert_contains(actual, expected, location=""):
    """Assert that the JSON value `actual` equals `expected`, except for additional keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= actual.keys(), location
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{location}/{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{location}/{index}")
    else:
        assert actual == expected, location


@pytest.mark.parametrize("archive_path", RELEASED_ARCHIVES, ids=lambda path: path.name)
def test_released_results_load_without_loss_and_join(archive_path, tmp_path):
    document = read_released_results(archive_path)
    first_path = write_text_lines(tmp_path / "first.json", json.dumps(document))
    actual = read_results(first_path).to_json()
    if archive_path.name == "run-0.1.0.tar.xz":
        assert_contains(actual, document | {"tuning": {"student": document["tuning"]}})
    else:
        assert json.loads(json.dumps(actual)) == document

    teacher = document["tests"]["test"]["systems"][0]
    teacher["bleu"] += 1
    second_path = write_text_lines(tmp_path / "second.json", json.dumps(document))
    joined = write_report_from_paths([first_path, second_path], tmp_path / "out")["tests"]["test"]
    assert joined["systems"][0]["bleu"] == pytest.approx(teacher["bleu"] - 0.5)
    assert "bleu_difference" in joined["differences"][0]


@pytest.mark.parametrize(
    ("system_fields", "message"),
    [
        ({"curve": []}, "tests.test.systems.0.curve: List should have at least 1 item"),
        ({"bleu": "high"}, "tests.test.systems.0.bleu: Input should be a valid number"),
        ({"al": None}, "al is in every point of the curve, but not in the system"),
    ],
    ids=["empty-curve", "wrong-type", "missing-metric"],
)
def test_malformed_results_are_rejected_with_file_and_key(
    small_report, tmp_path, system_fields, message
):
    document = json.loads((small_report / "results.json").read_text())
    document["tests"]["test"]["systems"][0] |= system_fields
    path = write_text_lines(tmp_path / "malformed.json", json.dumps(document))
    with pytest.raises(InputError, match=f"malformed.json is invalid: .*{message}"):
        write_report_from_paths([small_report, path], tmp_path / "out")


def test_run_report_shows_training_and_dropped_pairs(tmp_path):
    trace = read_any_trace(write_synthetic_trace(tmp_path / "a", 0))
    system = evaluate_system("student", [trace], REFERENCE_DATA)
    run_fields = {
        "training": {"student": {"loss": [[1, 9], [2, 5]], "bleu": [[2, 7]], "best_update": 2}},
        "dropped": [
            {"step": "clean", "reason": "markup", "pairs": 7, "examples": [[HTML_INJECTION, "b"]]}
        ],
        "repaired": 1234,
        "serve": "Serve the student.",
    }
    files = write_run_report(tmp_path / "out", [system], **run_fields)["files"]
    assert {"training-loss.pdf", "training-bleu.svg", "dropped-examples.csv"} <= set(files)
    text = (tmp_path / "out/index.html").read_text()
    for expected in ("1,234", "Serve the student.", "&lt;img/src=x"):
        assert expected in text


def test_chart_styles_are_distinct_in_greyscale():
    styles = Chart("x", "y", [f"model {index}" for index in range(24)]).styles.values()
    assert len({(style["marker"], style["markerfacecolor"] == "white") for style in styles}) == 24


def test_label_without_font_moves_to_caption():
    names = ["model", "in no font: \U0010fffd"]
    chart = Chart("x", "y", names)
    chart.plot_series(names[-1], [1], [1])
    assert "“system 2” stands for “in no font" in chart.render_figure("name", "").caption


@skip_without("pdflatex")
def test_latex_tables_compile(large_report, small_report, tmp_path):
    tables = [*(large_report / "out").glob("*.tex"), small_report / "test-summary.tex"]
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    write_text_lines(
        tmp_path / "paper.tex", preamble, *(t.read_text() for t in tables), r"\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout


def test_page_starts_with_headline_and_links_every_file(large_report, page):
    page.goto((large_report / "out/index.html").as_uri())
    assert page.locator("h1 + p").inner_text() == read_test_set(large_report / "out")["findings"][0]
    links = page.eval_on_selector_all(".files a", "links => links.map(link => link.href)")
    files = {path.as_uri() for path in (large_report / "out").glob("test-*")}
    assert set(links) == files
    assert "It omits “policy”, “[offline]" in page.inner_text(".pair")
    assert {"plain", "LAAL", "p"} <= set(page.locator("dt").all_inner_texts())


@pytest.mark.parametrize("width", [390, 850])
def test_page_fits_narrow_viewport(large_report, page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto((large_report / "out/index.html").as_uri())
    page.click(".points summary")
    right_edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.eval_on_selector_all("td, td span, img, select", right_edges)) <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@skip_without("pdftotext")
def test_every_table_row_prints_on_a4_at_full_size(large_report, page, tmp_path):
    page.goto((large_report / "out/index.html").as_uri())
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    command = ["pdftotext", "-raw", tmp_path / "page.pdf", "-"]
    printed = " ".join(subprocess.check_output(command, text=True).split())
    numbers = (
        "rows => rows.map(row => [...row.querySelectorAll('.number')].map(c => c.textContent))"
    )
    rows = page.eval_on_selector_all("tbody tr", numbers)
    assert len(rows) > 100
    assert [row for row in rows if " ".join(" ".join(row).split()) not in printed] == []
    # Chromium would shrink a page that is too wide, so its width is checked as well.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": (width := round(182 / 25.4 * 96)), "height": 1000})
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_page_is_self_contained_and_replays_sentences(small_report, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((small_report / "index.html").as_uri())
    left, right = page.locator(".side").all()
    assert left.locator("del").all_inner_texts() == ["have the dog"]
    assert right.locator(".count").inner_text() == "0 erased"
    page.fill(".mask", "1")
    assert left.locator("del").all_inner_texts() == ["have the"]
    left.locator("summary").click()
    left.get_by_role("button", name="er schlief ein").click()
    assert HTML_INJECTION in right.locator(".updates").inner_text()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert page.evaluate("window.hit") is None
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_replay_steps_by_button_arrow_key_and_timer(small_report, page):
    page.clock.install(time=0)
    page.goto((small_report / "index.html").as_uri())
    page.clock.pause_at(3600)
    visible_rows = page.locator(".side").first.locator(".updates li:not(.pending)")
    page.get_by_role("button", name="Step back").click()
    assert visible_rows.count() == 4
    for key, count in (("ArrowLeft", 3), ("ArrowRight", 4), ("ArrowRight", 5)):
        page.keyboard.press(key)
        assert visible_rows.count() == count
    page.get_by_role("button", name="Play").click()
    page.clock.run_for(900)
    page.get_by_role("button", name="Pause").click()
    page.clock.run_for(5000)
    assert visible_rows.count() == 2
    assert page.inner_text(".position") == "step 2 of 5"


@pytest.fixture(scope="module")
def run_report(tmp_path_factory):
    """Return a report with a run's systems, in which tuning reduces flicker the most.

    Each sentence has about 20 updates, which is more than a viewport holds.
    """
    directory = tmp_path_factory.mktemp("run")
    pairs = [tuple(map(" ".join, zip(*PAIRS[n : n + 3], strict=True))) for n in range(0, 36, 3)]
    systems = [
        evaluate_system(
            name,
            [read_any_trace(write_synthetic_trace(directory / name, guess_rate, pairs=pairs))],
            ReferenceData([target for _, target in pairs]),
            baseline=baseline,
            allow_mask_curve=False,
        )
        for name, guess_rate, baseline in (
            ("teacher, plain", 0.9, None),
            ("student, plain", 0.5, "teacher, plain"),
            ("teacher, biased", 0.3, None),
            ("student, biased", 0.3, "teacher, biased"),
            ("student, tuned", 0, "student, biased"),
            ("teacher, tuned", 0, "teacher, biased"),
        )
    ]
    write_run_report(directory / "out", systems)
    return directory / "out"


def test_run_headline_and_replay_compare_student_with_teacher(run_report, page):
    page.goto((run_report / "index.html").as_uri())
    headline = page.locator("h1 + p").inner_text()
    assert re.search(r"“student, plain” flickers \d+% less than “teacher, plain”", headline)
    assert "“teacher, tuned” never flickers" in page.inner_text(".findings")
    selected = [select.input_value() for select in page.locator(".side select").all()]
    assert selected == ["teacher, plain", "student, tuned"]


@pytest.mark.parametrize(
    "viewport",
    [{"width": 1280, "height": 720}, {"width": 390, "height": 800}],
    ids=["desktop", "phone"],
)
def test_replay_keeps_current_step_in_view(run_report, page, viewport):
    from playwright.sync_api import expect

    def assert_current_rows_in_view():
        for side in page.locator(".side").all():
            row = side.locator(".updates li:not(.pending)").last
            expect(row).to_be_in_viewport(ratio=0.95, timeout=2000)

    page.set_viewport_size(viewport)
    page.clock.install(time=0)
    page.goto((run_report / "index.html").as_uri())
    page.clock.pause_at(3600)
    assert page.evaluate("scrollY") == 0
    step_count = page.locator(".side").first.locator(".updates li").count()
    assert page.locator(".updates").first.evaluate("list => list.scrollHeight") > viewport["height"]

    play_button = page.locator(".play")
    play_button.evaluate("button => button.scrollIntoView({block: 'end'})")
    play_button.click()
    for step in range(1, step_count + 1):
        page.clock.run_for(400)
        assert page.inner_text(".position") == f"step {step} of {step_count}"
        assert_current_rows_in_view()
    for _ in range(step_count - 1):
        page.keyboard.press("ArrowLeft")
        assert_current_rows_in_view()
    expect(play_button).to_be_in_viewport()


def test_replay_matches_controls_after_back_navigation(small_report, page):
    page.goto((small_report / "index.html").as_uri())
    page.fill(".sentence", "2")
    page.locator("select").first.select_option(index=1)
    page.goto((small_report / "test-flicker-lag.svg").as_uri())
    page.go_back()
    page.evaluate("new Promise(done => setTimeout(done))")
    left = page.locator(".side").first
    controls = (
        page.input_value(".sentence"),
        left.locator("select").evaluate("s => s.selectedIndex"),
    )
    expected_suffix = {("1", 0): "I saw the dog", ("2", 1): HTML_INJECTION}[controls]
    assert left.locator(".updates li").last.inner_text().endswith(expected_suffix)
