import pytest

from unflicker.common.devices import Devices
from unflicker.common.errors import InputError


def test_missing_gpu_is_named_in_error():
    with pytest.raises(InputError, match="GPU 99"):
        Devices.parse("0,99")
