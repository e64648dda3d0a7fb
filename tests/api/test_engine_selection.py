import pytest

from support.published import write_published_model
from support.random_model import write_random_model
from unflicker import InputError, load
from unflicker.api import engine_selection
from unflicker.api.engine_selection import list_bulk_engines, select_engine
from unflicker.common import devices
from unflicker.decoding.options import Capability, DecodingOptions, Engine
from unflicker.decoding.protocol import Request


@pytest.fixture
def models(random_model, vocabulary, tmp_path, monkeypatch):
    """Return a model of each kind, on a mock machine with two GPUs and cuBLAS."""
    monkeypatch.setattr(devices, "count_visible_gpus", lambda: 2)
    monkeypatch.setattr(engine_selection, "_is_ctranslate2_usable", lambda _: True)
    ssru_config = {"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru"}
    write_random_model(tmp_path / "ssru", vocabulary, ssru_config)
    (tmp_path / "t5").mkdir()
    t5_directory = write_published_model(tmp_path / "t5", "t5")
    return {"marian": random_model, "ssru": tmp_path / "ssru", "t5": t5_directory, "none": None}


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        ("marian", {}, ("native", ())),
        ("marian", {"devices": "auto"}, ("ctranslate2", (0, 1))),
        ("marian", {"devices": "0,1"}, ("ctranslate2", (0, 1))),
        ("marian", {"requested": Engine.CTRANSLATE2}, ("ctranslate2", (0, 1))),
        ("marian", {"requested": Engine.NATIVE, "devices": "auto"}, ("native", ())),
        ("marian", {"devices": "0,1", "is_bulk": True}, ("marian", (0, 1))),
        ("marian", {"devices": "cpu", "is_bulk": True}, ("native", ())),
        ("none", {"devices": "1", "is_bulk": True}, ("marian", (1,))),
        ("t5", {"devices": "auto", "is_bulk": True}, ("ctranslate2", (0, 1))),
        ("ssru", {"devices": "auto"}, ("native", ())),
        ("ssru", {"devices": "auto", "is_bulk": True}, ("marian", (0, 1))),
    ],
)
def test_engine_follows_from_model_and_devices(models, kind, arguments, expected):
    engine, selected_devices = select_engine(models[kind], **arguments)
    assert (engine, selected_devices.gpus) == expected


@pytest.mark.parametrize(
    ("kind", "engine", "message"),
    [
        ("marian", "native", "only on the CPU"),
        ("marian", "marian", "decodes on one GPU"),
        ("ssru", None, "CTranslate2 has no SSRU decoder"),
    ],
)
def test_explicit_gpus_are_used_or_rejected(models, kind, engine, message):
    with pytest.raises(InputError, match=message):
        load(models[kind], engine=engine, devices="0,1")


def test_bulk_trials_omit_engine_that_cannot_run_model(models):
    gpu = devices.Devices((0,))
    assert list_bulk_engines(models["marian"], gpu) == ["marian", "ctranslate2"]
    assert list_bulk_engines(models["ssru"], gpu) == ["marian"]


@pytest.mark.parametrize("engine", Engine)
def test_stated_capabilities_match_behaviour(random_model, engine):
    translator = load(random_model, engine=engine, devices="cpu", threads=1).translator
    [source] = translator.vocabulary.encode_segments("Anna saw a book.")

    def search(options, **fields):
        try:
            [result] = translator.search([Request(source, source[:2], **fields)], options)
        except InputError:
            return None
        return result.hypotheses[0]

    def has_prefix(hypothesis):
        return hypothesis is not None and tuple(hypothesis.tokens[:2]) == source[:2]

    assert not has_prefix(search(DecodingOptions(1)))
    observed = {
        Capability.BIAS: has_prefix(search(DecodingOptions(1, beta=0.99))),
        Capability.DISPLAYED_PREFIX_BIAS: has_prefix(
            search(DecodingOptions(1, shown_beta=0.99), displayed_prefix_length=2)
        ),
        Capability.FORCING: has_prefix(search(DecodingOptions(1), forced_prefix_length=2)),
        Capability.CROSS_ATTENTION: search(DecodingOptions(1), needs_attention=True).attention
        is not None,
    }
    assert observed == {flag: flag in translator.capabilities for flag in observed}
