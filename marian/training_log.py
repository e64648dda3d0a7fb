"""Incremental parser of Marian's training log, which is the only record of all validations."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

LOG_NAME = "train.log"
_MAX_LOSS_POINTS = 200
_REVALIDATION_MARKER = "validated on resuming"

_WORKER_COUNT_PATTERN = re.compile(r"\[training\] Using (\d+) [CG]PUs")
_UPDATE_PATTERN = re.compile(r"Ep\. \S+ : Up\. ([\d,]+) : Sen\. [\d,]+ : Cost (\S+)")
_VALIDATION_PATTERN = re.compile(r"\[valid\] Ep\. \S+ : Up\. ([\d,]+) : bleu : (\S+) :")


class TrainingLog:
    """Tails the log in `directory`, which another process or machine may be writing."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / LOG_NAME
        self.worker_count: int | None = None  # Number of CPU cores or GPUs in use.
        self.update_count = self.validation_count = 0
        self.loss_by_update: dict[int, float] = {}  # Keyed by update number, as is `bleus`.
        self.bleu_by_update: dict[int, float] = {}
        self.consecutive_nan_count = 0  # Number of trailing reports with a non-finite loss.
        self._offset_bytes = 0
        self.read_new_lines()

    def read_new_lines(self) -> list[str]:
        """Parse and return the complete lines that were appended since the last call."""
        content = b""
        with suppress(FileNotFoundError), self.path.open("rb") as file:
            if file.seek(0, os.SEEK_END) < self._offset_bytes:  # Training restarted from scratch.
                self._offset_bytes = 0
            file.seek(self._offset_bytes)
            content = file.read()
        complete_length = content.rfind(b"\n") + 1
        self._offset_bytes += complete_length
        lines = content[:complete_length].decode(errors="replace").splitlines()
        for line in lines:
            self._parse_line(line)
        return lines

    def _parse_line(self, line: str) -> None:
        if match := _WORKER_COUNT_PATTERN.search(line):
            self.worker_count, self.consecutive_nan_count = int(match[1]), 0
        elif match := _VALIDATION_PATTERN.search(line):
            update, bleu = int(match[1].replace(",", "")), float(match[2])
            # An update that is repeated after a kill replaces its first model only if it is better.
            previous_bleu = (
                0 if line.endswith(_REVALIDATION_MARKER) else self.bleu_by_update.get(update, 0)
            )
            self.bleu_by_update[update] = max(bleu, previous_bleu)
            self.validation_count += 1
        elif match := _UPDATE_PATTERN.search(line):
            self.update_count, loss = int(match[1].replace(",", "")), float(match[2])
            self.loss_by_update[self.update_count] = loss
            self.consecutive_nan_count = (
                0 if math.isfinite(loss) else self.consecutive_nan_count + 1
            )

    def add_validation(self, update: int, bleu: float) -> None:
        """Append a validation line that overrides any earlier score of `update`."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"\n[valid] Ep. - : Up. {update} : bleu : {bleu} : {_REVALIDATION_MARKER}\n")
        self.read_new_lines()

    @property
    def best_update(self) -> int:
        """The earliest update with the highest BLEU, or 0 before the first validation."""
        return max(self.bleu_by_update, key=self.bleu_by_update.__getitem__, default=0)

    @property
    def best_bleu(self) -> float | None:
        return self.bleu_by_update.get(self.best_update)

    def get_curves(self) -> dict[str, Any]:
        """Return loss and BLEU as lists of (update, value). The loss is downsampled for plots."""
        loss_points = sorted(
            point for point in self.loss_by_update.items() if math.isfinite(point[1])
        )
        stride = math.ceil(len(loss_points) / _MAX_LOSS_POINTS) or 1
        return {
            "loss": loss_points[::-stride][::-1],
            "bleu": sorted(self.bleu_by_update.items()),
            "best_update": self.best_update,
        }
