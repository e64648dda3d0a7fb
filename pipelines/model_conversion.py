"""Imports models from OPUS-MT and Hugging Face, and exports them to CTranslate2."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from unflicker.api.loading import load
from unflicker.common.atomic_write import create_directory_atomic, require_writable
from unflicker.common.errors import InputError
from unflicker.common.limits import MAX_COMPRESSION_RATIO, check_compression_ratio
from unflicker.decoding.options import Precision
from unflicker.models.layout import DECODER_CONFIG_NAME, ModelLayout, find_layout
from unflicker.models.loader import open_marian_model, open_model
from unflicker.wrappers.ctranslate2 import converter

# Weights barely compress, so a large archive with a higher compression ratio is not a model.
_MAX_LARGE_ARCHIVE_RATIO = 5
_MAX_SMALL_ARCHIVE_BYTES = 64 << 20


def _extract_model(zip_path: Path, directory: Path) -> ModelLayout:
    """Extract only the model's files, under their standard names instead of the archive's paths."""
    try:
        with zipfile.ZipFile(zip_path) as archive:
            members = {
                PurePosixPath(member.filename).name: member
                for member in archive.infolist()
                if not member.is_dir() and "__MACOSX" not in member.filename
            }
            is_large = (
                sum(member.file_size for member in members.values()) > _MAX_SMALL_ARCHIVE_BYTES
            )
            max_ratio = _MAX_LARGE_ARCHIVE_RATIO if is_large else MAX_COMPRESSION_RATIO
            check_compression_ratio(zip_path, members.values(), max_ratio)
            config = (
                archive.read(members[DECODER_CONFIG_NAME])
                if DECODER_CONFIG_NAME in members
                else None
            )
            layout = find_layout(list(members), config, zip_path)
            if layout.has_binary_weights:
                raise InputError(f"{zip_path} has .bin weights. Extract it, and use the directory.")
            for name, standard_name in layout.get_standard_names().items():
                with (
                    archive.open(members[name]) as input_file,
                    (directory / standard_name).open("wb") as output_file,
                ):
                    shutil.copyfileobj(input_file, output_file)
    except (EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{zip_path} is not a readable zip: {error}") from None
    return layout.to_standard()


def import_model(origin: str, output_directory: Path) -> None:
    """`origin` is an OPUS-MT zip, a directory of any Marian model, or a Hugging Face name."""
    require_writable(output_directory, is_directory=True)
    with create_directory_atomic(output_directory) as staging:
        layout = (
            _extract_model(Path(origin), staging)
            if Path(origin).is_file()
            else open_marian_model(origin).copy_to(staging)
        )
        layout.write_decoder_config(staging)
        try:
            load(staging, threads=1)  # Fail early if the model is unsupported.
        except InputError as error:
            raise InputError(str(error).replace(str(staging), origin)) from None


def export_model(
    model: Path, output_directory: Path, precision: Precision = Precision.FP32
) -> None:
    require_writable(output_directory, is_directory=True)
    with create_directory_atomic(output_directory) as staging:
        converter.convert_to_ctranslate2(open_model(model), staging, precision)
