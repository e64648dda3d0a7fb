import shutil
from pathlib import Path

import pytest

from support.paths import write_text_lines
from unflicker.api.loading import load
from unflicker.bias_decoder.translator import NativeTranslator
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError, UnflickerError
from unflicker.decoding.options import DecodingOptions, Engine
from unflicker.decoding.protocol import Request
from unflicker.decoding.translate import translate_texts
from unflicker.marian.decoder import MarianTranslator

CPU_DEVICES = Devices(threads=2)


def translate_lines(translator, sources, options):
    return [translation.text for translation in translate_texts(translator, sources, options)]


@pytest.mark.parametrize("engine", [Engine.MARIAN, Engine.CTRANSLATE2])
def test_engine_output_equals_native_output(teacher, marian, pairs, engine):
    sources = ["", *(source for source, _ in pairs[:40]), "", "Anna saw a book. " * 300, ""]
    build_directory = None if len(marian) > 1 else Path(marian[0])
    translator = load(teacher, engine=engine, precision="fp32", marian=build_directory).translator
    expected = translate_lines(NativeTranslator(teacher, "fp32"), sources, DecodingOptions(1))
    assert translate_lines(translator, sources, DecodingOptions(1)) == expected


def test_python_files_in_model_directory_are_not_imported(random_model, marian, tmp_path):
    model = shutil.copytree(random_model, tmp_path / "model")
    for name in ("yaml", "pymarian", "_pymarian"):
        write_text_lines(model / f"{name}.py", "raise SystemExit(3)")
    assert (
        len(
            translate_lines(
                MarianTranslator(model, marian, CPU_DEVICES), ["Anna"], DecodingOptions(1)
            )
        )
        == 1
    )


def test_marian_error_message_is_reported(random_model, marian):
    translator = MarianTranslator(random_model, marian, CPU_DEVICES, extra_options={"fp16": True})
    with pytest.raises(
        UnflickerError, match=r"Marian failed with signal SIGABRT: Error: .*float16"
    ):
        translate_lines(translator, ["Anna"], DecodingOptions())


def test_silently_dropped_line_raises_error(random_model, marian):
    translator = MarianTranslator(
        random_model, marian, CPU_DEVICES, extra_options={"max-length": 4}
    )
    with pytest.raises(UnflickerError, match="omitted or added an output line"):
        translate_lines(
            translator, ["Anna", "Anna saw the old table today.", "Anna"], DecodingOptions(1)
        )


def test_forced_prefix_is_rejected(random_model, marian):
    requests = [Request((5, 6), (7,), forced_prefix_length=1)]
    with pytest.raises(InputError, match="does not support forced decoding"):
        list(
            MarianTranslator(random_model, marian, CPU_DEVICES).search(requests, DecodingOptions())
        )


def test_input_error_propagates_from_writer_thread(random_model, marian):
    def generate_sources():
        yield "Anna"
        raise InputError("line 2 is invalid")

    with pytest.raises(InputError, match="line 2 is invalid"):
        translate_lines(
            MarianTranslator(random_model, marian, CPU_DEVICES),
            generate_sources(),
            DecodingOptions(1),
        )
