"""Compares our reading of Firefox Translations' format with fxtranslate, an independent engine."""

import shutil

import pytest

import unflicker
from support.firefox import SSRU_CONFIG, WEIGHTS_NAME, write_firefox_directory
from support.random_model import save_model
from unflicker.decoding.options import DecodingOptions
from unflicker.decoding.protocol import Request
from unflicker.metrics.erasure import count_common_prefix
from unflicker.metrics.quality import QualityScorer
from unflicker.models.marian_checkpoint import MarianCheckpoint
from unflicker.pipelines.demo import create_demo_recipe
from unflicker.pipelines.run.api import run_recipe

fxtranslate = pytest.importorskip("fxtranslate")


@pytest.fixture(scope="module")
def ssru_model(tmp_path_factory):
    """The demo's teacher with an SSRU decoder, trained by Marian."""
    recipe = create_demo_recipe(tmp_path_factory.mktemp("ssru"))
    changes = {"marian_options": recipe.marian_options | SSRU_CONFIG, "threads": 1}
    run_recipe(recipe.model_copy(update=changes), last_step="teacher")
    return recipe.workdir / "teacher"


def untie_embeddings(model, directory):
    """Write an equivalent model with a vocabulary and an embedding matrix for each side."""
    checkpoint = MarianCheckpoint(model)
    with checkpoint.open_weights() as weights:
        tensors = {name: weights.read_tensor(name) for name in weights.tensor_names}
    tensors |= dict.fromkeys(("encoder_Wemb", "decoder_Wemb"), tensors.pop("Wemb"))
    directory.mkdir()
    untied = {"tied-embeddings-all": False, "tied-embeddings": True}
    save_model(directory, tensors, checkpoint.config | untied)
    for name in ("source.spm", "target.spm"):
        shutil.copyfile(model / "vocab.spm", directory / name)
    return directory


@pytest.mark.parametrize("has_separate_vocabularies", [False, True])
def test_translations_agree_with_fxtranslate(
    ssru_model, pairs, tmp_path, has_separate_vocabularies
):
    if has_separate_vocabularies:
        ssru_model = untie_embeddings(ssru_model, tmp_path / "untied")
    directory = write_firefox_directory(ssru_model, tmp_path / "firefox")
    spm_paths = sorted(directory.glob("*.spm"))
    paths = directory / WEIGHTS_NAME, spm_paths[0], spm_paths[-1]
    reader = fxtranslate.Translator(*(path.read_bytes() for path in paths))
    sources, references = map(list, zip(*pairs, strict=True))
    expected = list(map(reader.translate, sources))
    assert QualityScorer(references).compute_bleu(expected) > 40
    translator = unflicker.load(directory, precision="fp32", threads=1).translator
    source, target = translator.vocabulary.source, translator.vocabulary.target
    requests = [Request(source.encode(text), needs_features=True) for text in sources]
    margins = []  # Of our token over the runner-up, where the translations first differ.
    for text, result in zip(expected, translator.search(requests, DecodingOptions(1)), strict=True):
        [hypothesis] = result.hypotheses
        if target.decode(hypothesis.tokens) != text:
            index = count_common_prefix(hypothesis.tokens, target.encode(text))
            margins.append(hypothesis.get_feature("margin")[index])
    max_margin = max(margins, default=0)
    print(f"{len(margins)} of {len(sources)} differ, at a margin of at most {max_margin:.2f}")
    # The corpus has equally likely synonyms, among which fxtranslate's int8 activations decide.
    assert len(margins) < 0.3 * len(sources)
    assert max_margin < 0.5
