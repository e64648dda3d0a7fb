"""Print reports, curves and example sentences on the terminal."""

from pathlib import Path
from typing import Any

from rich.text import Text

from unflicker.cli.terminal import print_rows, print_table
from unflicker.formats.traces.trace import Sentence
from unflicker.metrics.erasure import count_common_prefix
from unflicker.pipelines.report import stored, tables


def print_summaries(report_directory: Path) -> None:
    """Print the summary table and the headline of each test set of an up-to-date report."""
    tests = stored.read_results(report_directory / stored.RESULTS_NAME).tests
    for name, test_set in tests.items():
        if len(tests) > 1:
            print(name)
        print_table(tables.build_summary_table(name, test_set))
        print(f"{test_set.findings[0]}\n")


def print_curve(varied_setting: str, points: list[dict[str, Any]]) -> None:
    print_table(tables.build_table("", "", tables.build_curve_columns([varied_setting]), points))


def print_report_path(report_directory: Path) -> None:
    print(f"Report: {report_directory / stored.PAGE_NAME}")


def _highlight_erasures(sentence: Sentence) -> list[Text]:
    displays = [update.output.split() for update in sentence]
    lines = []
    for words, next_words in zip(displays, [*displays[1:], displays[-1]], strict=True):
        prefix_length = count_common_prefix(words, next_words)
        erased = [Text(f"[{' '.join(suffix)}]", "red")] if (suffix := words[prefix_length:]) else []
        lines.append(Text(" ").join([*map(Text, words[:prefix_length]), *erased]))
    return lines


def print_side_by_side(flickering: Sentence, steady: Sentence, model_name: str = "student") -> None:
    source_words = [update.source.rpartition(" ")[2] for update in flickering]
    rows = zip(source_words, *map(_highlight_erasures, (flickering, steady)), strict=True)
    print_rows(["source", "flickering: teacher, plain", f"steady: {model_name}, tuned"], list(rows))
    print("Words in [brackets] are erased by the next update. The sentence is a picked example.\n")
