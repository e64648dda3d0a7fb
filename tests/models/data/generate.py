"""Generate zip.bin and legacy.bin. This needs PyTorch, which the tests do not install."""

from pathlib import Path

import torch  # noqa: TID251

matrix = torch.arange(12.0).reshape(3, 4)
state_dict = torch.nn.Linear(1, 1).state_dict()  # A real state dict also has metadata.
state_dict.clear()
state_dict |= {
    "plain": matrix,
    "tied": matrix,
    "last_rows": matrix[1:],
    "transposed": matrix.T,
    "half": matrix.half(),
    "bfloat": matrix.bfloat16(),
    "parameter": torch.nn.Parameter(matrix + 1),
    "positions": torch.arange(3),
}
for name, is_zip in (("zip", True), ("legacy", False)):
    path = Path(__file__).with_name(f"{name}.bin")
    torch.save(state_dict, path, _use_new_zipfile_serialization=is_zip)
