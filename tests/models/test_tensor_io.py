import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from unflicker.common.errors import InputError
from unflicker.models.tensor_io import index_tensors

DATA_DIRECTORY = Path(__file__).with_name("data")
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.mark.parametrize("name", ["zip.bin", "legacy.bin"])
def test_pytorch_tensors_are_read_by_row_range(tmp_path, name):
    shutil.copyfile(DATA_DIRECTORY / name, tmp_path / "pytorch_model.bin")
    tensors = index_tensors(tmp_path)
    expected = dict.fromkeys(["plain", "tied", "half", "bfloat"], MATRIX)
    expected |= {"last_rows": MATRIX[1:], "transposed": MATRIX.T, "parameter": MATRIX + 1}
    for key, matrix in expected.items():
        assert tensors[key].read().tolist() == matrix.tolist()
        rows = tensors[key].read(1, 2)
        assert rows.tolist() == matrix[1:2].tolist()
        assert rows.dtype == np.float32


@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_pickle_cannot_execute_code(tmp_path, is_zip):
    class CodePayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "pytorch_model.bin"
    path.write_bytes(pickle.dumps(CodePayload()))
    if is_zip:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", pickle.dumps(CodePayload()))
    with pytest.raises(InputError, match=r"references \w+\.mkdir"):
        index_tensors(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_shards_with_different_dtypes_are_merged(tmp_path):
    shards = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}
    save_file({"a": MATRIX.astype(np.float16)}, tmp_path / shards["a"])
    save_file({"b": np.array([0x3FC0, 0xC000], np.uint16)}, last_shard := tmp_path / shards["b"])
    # numpy has no bfloat16, so patch the dtype in the header, which grows by one byte.
    content = last_shard.read_bytes().replace(b'"U16","shape":[2]', b'"BF16","shape":[2]')
    last_shard.write_bytes(
        (int.from_bytes(content[:8], "little") + 1).to_bytes(8, "little") + content[8:]
    )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    tensors = index_tensors(tmp_path)
    assert tensors["a"].read(2).tolist() == [[8, 9, 10, 11]]
    assert tensors["b"].read().tolist() == [1.5, -2]
    last_shard.unlink()
    with pytest.raises(InputError, match=r"00002\.safetensors: No such file"):
        index_tensors(tmp_path)


@pytest.mark.parametrize("name", ["zip.bin", "legacy.bin", "model.safetensors"])
def test_truncated_file_is_rejected(tmp_path, name):
    path = tmp_path / ("pytorch_model.bin" if name.endswith(".bin") else name)
    if name.endswith(".bin"):
        shutil.copyfile(DATA_DIRECTORY / name, path)
    else:
        save_file({"plain": MATRIX}, path)
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=path.name):
            [tensor.read() for tensor in index_tensors(tmp_path).values()]


def test_git_lfs_pointer_is_reported(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        index_tensors(tmp_path)
