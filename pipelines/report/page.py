"""Write a report directory: a self-contained HTML page, results.json, tables and figures."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unflicker.common.atomic_write import write_bytes, write_json, write_lines
from unflicker.pipelines.report import replay, run_tables, stored, summary_text, tables
from unflicker.pipelines.report.measure import EvaluatedSystem
from unflicker.pipelines.report.schema import Results


def _render_page(**context: object) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters["base64"] = lambda content: b64encode(content).decode()
    return environment.get_template("page.html").render(context)


def _render_files(
    results: Results, replay_systems: Mapping[str, Sequence[EvaluatedSystem]]
) -> tuple[str, dict[str, bytes]]:
    """Return the HTML page, and the content of each table and figure by file name."""
    # Imported here, because matplotlib would double the start-up time of `status`.
    from unflicker.pipelines.report.figures import render_run_figures, render_test_set_figures

    all_tables = list(run_tables.build_run_tables(results))
    all_figures = render_run_figures(results)
    run_section = {"tables": all_tables.copy(), "figures": all_figures.copy()}
    sections = []
    for name, test_set in results.tests.items():
        figures, skipped_figures = render_test_set_figures(name, test_set)
        test_set_tables = [
            tables.build_summary_table(name, test_set),
            *tables.build_detail_tables(name, test_set),
            tables.build_curve_table(name, test_set),
        ]
        sections.append(
            {
                "name": name,
                "results": test_set,
                "summary_table": test_set_tables[0],
                "detail_tables": test_set_tables[1:-1],
                "curve_table": test_set_tables[-1],
                "figures": figures,
                "skipped": [*test_set.skipped_comparisons, *skipped_figures],
                "replay": name in replay_systems and replay.build_replay_data(replay_systems[name]),
            }
        )
        all_tables += test_set_tables
        all_figures += figures
    page = _render_page(
        results=results,
        sections=sections,
        run=run_section,
        glossary=summary_text.build_glossary(results),
    )
    return page, {
        **{f"{table.name}.csv": table.to_csv().encode() for table in all_tables},
        **{f"{table.name}.tex": table.to_latex().encode() for table in all_tables},
        **{f"{figure.name}.svg": figure.svg for figure in all_figures},
        **{f"{figure.name}.pdf": figure.pdf for figure in all_figures},
    }


def write_report(
    directory: Path, results: Results, replay_systems: Mapping[str, Sequence[EvaluatedSystem]]
) -> dict[str, Any]:
    """Replace any report in `directory`, and return the JSON document of its results.json.

    Sets `findings` and `files` in `results`. Test sets in `replay_systems` get a replay.
    """
    for test_set in results.tests.values():
        test_set.findings = summary_text.format_findings(test_set)
    page, files = _render_files(results, replay_systems)
    stored.reject_overwriting_user_files(directory, files)
    for name in stored.list_generated_files(directory) - files.keys():
        (directory / name).unlink()
    # results.json is written first, so that an interrupted report still lists its files.
    results.files = sorted(files)
    document = {"format": stored.FORMAT_NAME, "version": stored.FORMAT_VERSION} | results.to_json()
    write_json(directory / stored.RESULTS_NAME, document)
    for name, content in files.items():
        write_bytes(directory / name, content)
    write_lines(directory / stored.PAGE_NAME, [page])
    return document
