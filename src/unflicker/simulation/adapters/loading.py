"""Loads the model and the policy that an adapter's configuration specifies."""

from collections.abc import Mapping

from unflicker.api.loading import load, resolve_language_options
from unflicker.api.model import Model
from unflicker.simulation.sweep import apply_settings
from unflicker.streaming.policies.config import Policy


def load_model_and_policy(
    model_name: str,
    policy: str | None,
    languages: str | None,
    threads: int | None,
    settings: Mapping[str, float],
) -> tuple[Model, Policy]:
    """Apply `settings` to `policy`. `languages` defaults to the pair that it was tuned for."""
    model = load(
        model_name, **resolve_language_options(policy, languages), threads=threads, live=True
    )
    return model, apply_settings(model.resolve_policy(policy), settings)
