"""Keeps the models of run directories from earlier releases up to date under newer defaults.

A run file's "defaults" are the recipe keys that keep the behaviour of the release that trained the
directory's models. Step settings stay compatible in another way: a setting that was added later is
null or absent while it has its earlier value, so that it does not differ from an older record.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unflicker.pipelines.recipe.schema import Recipe
from unflicker.pipelines.steps.runner import UNFINISHED_NAME


def read_legacy_defaults(workdir: Path, run_file: Mapping[str, Any]) -> dict[str, Any]:
    """Return the stored defaults, or derive them for version 1, which release 0.1.0 wrote."""
    teacher_paths = workdir / "teacher", workdir / UNFINISHED_NAME / "teacher"
    if run_file["version"] != 1 or not any(map(Path.exists, teacher_paths)):
        return dict(run_file.get("defaults", {}))
    return {"filters": False} | (
        {"fine_tune_teacher": False} if run_file["recipe"].get("from_model") else {}
    )


def remove_overridden_defaults(defaults: Mapping[str, Any], recipe: Recipe) -> dict[str, Any]:
    """Return the items of `defaults` that `recipe` does not explicitly set to another value."""
    return {
        key: value
        for key, value in defaults.items()
        if key not in recipe.model_fields_set or getattr(recipe, key) == value
    }


def describe_legacy_default(key: str) -> str:
    return (
        f"Release 0.1.0 trained this directory's models, so `{key}` stays disabled to keep them. "
        f"Set `{key}: true` in a recipe to retrain them."
    )
