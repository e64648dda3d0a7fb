"""The run file, in which a run directory stores its recipe."""

import json
from pathlib import Path
from typing import Any

from unflicker.common.atomic_write import write_json
from unflicker.common.errors import InputError
from unflicker.pipelines.recipe.schema import Recipe, load_recipe
from unflicker.pipelines.run.migrations import read_legacy_defaults, remove_overridden_defaults

RUN_FILE_NAME = "unflicker-run.json"
_FORMAT, _VERSION = "unflicker-run", 2
_PATH_KEYS = {"source", "target", "documents", "from_model", "teacher", "marian", "workdir"}


def _read_run_file(workdir: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the stored recipe and the legacy defaults. Both are empty without a run file."""
    path = workdir / RUN_FILE_NAME
    if not path.is_file():
        return {}, {}
    try:
        run_file = json.loads(path.read_bytes())
        version, recipe = run_file["version"], dict(run_file["recipe"])
        old_workdir, defaults = Path(recipe["workdir"]), read_legacy_defaults(workdir, run_file)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is corrupt. Delete it, and pass the recipe again.") from None
    if version not in range(1, _VERSION + 1):
        raise InputError(f"{path} has version {version}; this release reads up to {_VERSION}.")
    return _relocate_paths(recipe, old_workdir, workdir.absolute()), defaults


def _relocate_paths(value: Any, old_root: Path, new_root: Path, key: str = "") -> Any:
    """Return `value` with every path under `old_root` rewritten to be under `new_root`."""
    if isinstance(value, dict):
        return {key: _relocate_paths(item, old_root, new_root, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_relocate_paths(item, old_root, new_root) for item in value]
    if key in _PATH_KEYS and isinstance(value, str) and Path(value).is_relative_to(old_root):
        return str(new_root / Path(value).relative_to(old_root))
    return value


def read_stored_recipe(workdir: Path) -> Recipe | None:
    """Return the recipe that was last run in `workdir`, even if the directory has moved since."""
    recipe, defaults = _read_run_file(workdir)
    return load_recipe(flags=defaults | recipe) if recipe else None


def read_active_defaults(recipe: Recipe) -> dict[str, Any]:
    """Return the legacy defaults of `recipe.workdir` that `recipe` does not override."""
    _, defaults = _read_run_file(recipe.workdir)
    return remove_overridden_defaults(defaults, recipe)


def store_recipe(recipe: Recipe) -> None:
    content = {"recipe": recipe.model_dump(mode="json"), "defaults": read_active_defaults(recipe)}
    write_json(recipe.workdir / RUN_FILE_NAME, {"format": _FORMAT, "version": _VERSION, **content})
