import pytest

from unflicker.common.errors import InputError
from unflicker.marian.binary import find_marian, format_flags, parse_flags


def test_flags_round_trip():
    flags = ["--dim-emb", "64", "--optimizer-params", "0.9", "0.98", "--workspace=-2000", "--fp16"]
    options = parse_flags(flags)
    assert options == {
        "dim-emb": 64,
        "optimizer-params": [0.9, 0.98],
        "workspace": -2000,
        "fp16": True,
    }
    assert parse_flags(format_flags(options)) == options


def test_short_flag_is_rejected():
    with pytest.raises(InputError, match="long names"):
        parse_flags(["--seed", "1", "-w", "100"])


def test_build_directory_without_executable_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no executable named marian"):
        find_marian(tmp_path)
