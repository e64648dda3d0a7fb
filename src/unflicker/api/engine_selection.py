"""Selects the engine and the devices on which a model runs."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from unflicker.common import extras
from unflicker.common.devices import Devices
from unflicker.common.errors import InputError
from unflicker.decoding.options import Batching, Capability, Engine, Precision
from unflicker.models.hf_checkpoint import HfCheckpoint
from unflicker.models.hub import find_model
from unflicker.models.layout import is_ctranslate2_model
from unflicker.models.loader import open_model


@dataclass(frozen=True)
class EngineConfig:
    """Parsed keywords of `load`, for loading a model later or in another process."""

    engine: Engine
    devices: Devices
    precision: Precision = Precision.INT8
    marian: Path | None = None  # The directory of a custom Marian build.
    source_prefix: str = ""
    batching: Batching | None = None
    live: bool = False  # Optimize for the latency of one update rather than for throughput.
    languages: tuple[str, ...] = ()


def _can_run_model(engine: Engine, model: Path | None) -> bool:
    if model is None:
        return True
    if is_ctranslate2_model(find_model(model)):
        return engine is Engine.CTRANSLATE2
    if engine is Engine.NATIVE:
        return True
    checkpoint = open_model(model)
    if isinstance(checkpoint, HfCheckpoint):
        return engine is Engine.CTRANSLATE2
    return engine is Engine.MARIAN or checkpoint.config.get("transformer-decoder-autoreg") != "rnn"


def _is_ctranslate2_usable(devices: Devices) -> bool:
    from unflicker.wrappers.ctranslate2.translator import try_load_cublas

    return bool(find_spec(extras.CTRANSLATE2.module)) and (not devices.gpus or try_load_cublas())


def _find_engine(
    model: Path | None, requested: Engine | None, required: Capability
) -> Engine | None:
    """Return `requested`, or else the first engine that runs `model`, if it has `required`."""
    if requested:  # If it cannot run `model`, its loader reports why.
        return requested if required in requested.capabilities else None
    capable_engines = (engine for engine in Engine if required in engine.capabilities)
    return next((engine for engine in capable_engines if _can_run_model(engine, model)), None)


def select_engine(
    model: Path | None,
    requested: Engine | None = None,
    devices: Devices | str | None = None,
    thread_count: int | None = None,
    *,
    is_bulk: bool = False,
    requires_gpus: bool = False,
) -> tuple[Engine, Devices]:
    """Return the engine and the devices for `model`, or for an untrained Marian model if None.

    GPUs in `devices` are dropped if the engine cannot use them. If `requires_gpus`, or if `devices`
    is a string of GPU indices, that is an InputError instead. `is_bulk` means distillation, which
    needs no bias or forced decoding and starts its own process for each GPU.
    """
    required = Capability.NONE if is_bulk or requested else Capability.BIAS | Capability.FORCING
    cpu_engine = _find_engine(model, requested, required)
    assert cpu_engine
    is_automatic = False
    if not isinstance(devices, Devices):
        devices = devices or ("auto" if Capability.GPU in cpu_engine.capabilities else "cpu")
        is_automatic = devices.strip().lower() == "auto"
        devices, requires_gpus = Devices.parse(devices, thread_count), not is_automatic
    if not devices.gpus:
        return cpu_engine, devices
    engine = _find_engine(model, requested, required | Capability.GPU)
    if is_automatic and not is_bulk and engine is Engine.CTRANSLATE2:
        engine = engine if _is_ctranslate2_usable(devices) else None
    if not (engine or requires_gpus):
        return cpu_engine, Devices((), devices.threads)
    if not engine:
        raise InputError(
            f"the {cpu_engine} engine runs only on the CPU, and would leave the GPUs idle. "
            + (
                "Use --engine marian or ctranslate2, or request no GPUs."
                if requested
                else "CTranslate2 has no SSRU decoder. Use --devices cpu, or `unflicker distill`."
            )
        )
    is_multi_gpu = requires_gpus and not is_bulk and len(devices.gpus) > 1
    if is_multi_gpu and Capability.MULTI_GPU not in engine.capabilities:
        raise InputError(
            f"the {engine} engine decodes on one GPU, but --devices lists {len(devices.gpus)}. "
            "Specify one GPU, or use --engine ctranslate2 or `unflicker distill`."
        )
    return engine, devices


def list_bulk_engines(model: Path, devices: Devices) -> list[Engine]:
    """Return the installed engines that are worth timing for bulk translation on `devices`."""
    default_engine, _ = select_engine(model, devices=devices, is_bulk=True)
    has_ctranslate2 = _can_run_model(Engine.CTRANSLATE2, model) and _is_ctranslate2_usable(devices)
    return list(dict.fromkeys([default_engine, *[Engine.CTRANSLATE2] * has_ctranslate2]))
