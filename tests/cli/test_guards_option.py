import json

import pytest

from support.paths import read_text_lines, write_text_lines
from support.program import run_cli

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("command", "trace_name"),
    [(["simulate"], "out"), (["sweep", "--vary", "beta=0,0.5"], "out/beta-0.jsonl")],
    ids=["simulate", "sweep"],
)
@pytest.mark.parametrize("flags", [[], ["--no-guards"]], ids=["default", "disabled"])
def test_numbers_become_digits_only_with_guards(tmp_path, command, trace_name, flags):
    source = write_text_lines(tmp_path / "text.en", "Two hundred and forty-two cars.")
    options = "--languages", "en,de", "--threads", 1, "-i", source, "-o", tmp_path / "out"
    run_cli(*command, "google-t5/t5-small", *options, *flags)
    final_update = json.loads(read_text_lines(tmp_path / trace_name)[-1])
    assert final_update["source"] == "Two hundred and forty-two cars."
    assert ("242" in final_update["output"]) == (not flags)
