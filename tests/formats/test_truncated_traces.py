"""A trace that a full disk has truncated is read up to its last complete line."""

import pytest

from unflicker.common.errors import InputError
from unflicker.formats.traces.detect import read_any_trace
from unflicker.formats.traces.trace import Update, format_header

COMPLETE_LINES = f"{format_header({})}\n\n{Update(0, 'Yes.', 'Ja.', True).to_json()}\n".encode()
LAST_LINE = Update(1, "Greetings.", "Grüße.", True).to_json().encode()


def test_trace_truncated_at_any_byte_is_read_with_warning(tmp_path, caplog):
    path = tmp_path / "trace.jsonl"
    for length in range(len(LAST_LINE) + 1):
        caplog.clear()
        path.write_bytes(COMPLETE_LINES + LAST_LINE[:length])
        assert len(read_any_trace(path).sentences) == 1 + (length == len(LAST_LINE))
        assert ("is truncated" in caplog.text) == (0 < length < len(LAST_LINE))


def test_invalid_terminated_line_is_rejected(tmp_path):
    (path := tmp_path / "trace.jsonl").write_bytes(COMPLETE_LINES + LAST_LINE[:20] + b"\n")
    with pytest.raises(InputError, match="line 4"):
        read_any_trace(path)
