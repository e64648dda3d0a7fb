"""COMET (Rei et al., 2020), through unbabel-comet. No other code loads PyTorch."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from unflicker.common import extras
from unflicker.common.devices import count_visible_gpus
from unflicker.common.errors import InputError

DEFAULT_MODEL = "Unbabel/wmt20-comet-da"
DEFAULT_QE_MODEL = "Unbabel/wmt20-comet-qe-da"


def find_checkpoint(model: str) -> Path:
    """Return the path of `model`, which is a checkpoint file or the name of one to download."""
    extras.COMET.require()
    if Path(model).is_file():
        hparams_path = Path(model).absolute().parent.parent / "hparams.yaml"
        if not hparams_path.is_file():
            raise InputError(
                f"COMET needs {hparams_path} next to the directory of the checkpoint {model}. "
                "Keep the model's whole directory, with the checkpoint in checkpoints/."
            )
        return Path(model).absolute()
    from comet import download_model

    try:
        return Path(download_model(model))
    except (KeyError, OSError) as error:
        raise InputError(
            f"COMET model {model} is not a file, and its download failed: {error}"
        ) from None


class CometScorer:
    def __init__(self, model: str) -> None:
        checkpoint = find_checkpoint(model)
        from comet import load_from_checkpoint

        self.name = model
        self._model = load_from_checkpoint(str(checkpoint))

    def score(
        self, sources: Sequence[str], outputs: Sequence[str], references: Sequence[str] | None
    ) -> float:
        samples = [
            {"src": source, "mt": output} for source, output in zip(sources, outputs, strict=True)
        ]
        if references is not None:
            samples = [
                sample | {"ref": reference}
                for sample, reference in zip(samples, references, strict=True)
            ]
        elif self._model.requires_references():
            raise InputError(
                f"COMET model {self.name} needs a reference for each sentence. "
                f"Without references, use a QE model such as {DEFAULT_QE_MODEL}."
            )
        with redirect_stdout(sys.stderr):
            prediction = self._model.predict(
                samples, gpus=min(count_visible_gpus(), 1), progress_bar=False
            )
        return float(prediction.system_score)
