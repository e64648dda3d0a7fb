"""The settings of one caption track, which all rooms share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from unflicker.api.model import Model
from unflicker.formats.glossary import Glossary
from unflicker.streaming.captioner import Captioner
from unflicker.streaming.policies.config import STEADY, Policy
from unflicker.streaming.simulator import build_trace_header
from unflicker.streaming.terminology import CompiledGlossary
from unflicker.text.language_tags import LanguageTag

UNKNOWN_SOURCE_LABEL = "source"


class TrackConfig(NamedTuple):
    model: Model | None  # None for the source track, which is not translated.
    policy: Policy = STEADY
    language: LanguageTag | None = None  # Of the captions.

    def create_captioner(self) -> Captioner:
        if self.model:
            return self.model.captioner(self.policy)
        return Captioner(None, self.policy, self.language)

    def compile_glossary(self, glossary: Glossary) -> CompiledGlossary:
        return CompiledGlossary(
            glossary, self.language, self.model.translator if self.model else None
        )

    def build_trace_header(self) -> dict[str, Any]:
        if self.model:
            return build_trace_header(self.model.name, self.model.precision, self.policy)
        return self.policy.to_summary()


def describe_tracks(configs: Mapping[str, TrackConfig]) -> list[dict[str, Any]]:
    """Return the tracks for `/health`. Each is named in its own language, or else by its label."""
    import langcodes

    languages, tracks = [config.language for config in configs.values()], []
    for label, (model, _, language) in configs.items():
        name = "Original" if label == UNKNOWN_SOURCE_LABEL and not model else label
        if language and language.is_known and languages.count(language) == 1:
            name = langcodes.get(language, normalize=False).autonym()
        tracks.append({"label": label, "language": language, "name": name, "is_source": not model})
    return tracks
