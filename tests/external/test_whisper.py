"""Compares the native Whisper in fp32 with transformers, on human speech in 30 s windows."""

import os
from itertools import islice

import pytest

from support.paths import SHARED_DIRECTORY, requires_shared_data
from support.transcription import read_samples
from unflicker.asr.utterances import UtteranceSegmenter
from unflicker.bias_decoder.whisper import NativeWhisper
from unflicker.decoding.asr_protocol import SAMPLE_RATE, AsrRequest
from unflicker.decoding.options import Precision
from unflicker.models.whisper_checkpoint import WhisperVocabulary, find_whisper_model

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

UTTERANCE_COUNT = int(os.environ.get("UNFLICKER_TEST_SENTENCES", "100"))
MEL_BINS, MAX_OUTPUT_TOKENS = 80, 200


def read_utterances():
    for path in sorted((SHARED_DIRECTORY / "data/speech").glob("*.opus")):
        samples, language = read_samples(path), "cs" if "czech" in path.name else "en"
        for utterance in UtteranceSegmenter(MEL_BINS).push_samples(samples):
            start, end = (round(time * SAMPLE_RATE) for time in (utterance.start, utterance.end))
            yield samples[start:end], language


@requires_shared_data
@pytest.mark.parametrize("size", ["tiny", "base", "small"])
def test_tokens_equal_greedy_search_of_transformers(size):
    """Force-decode the native output: it equals greedy search if each token is the argmax."""
    directory = find_whisper_model(size)
    vocabulary = WhisperVocabulary(directory)
    engine = NativeWhisper(directory, vocabulary, threads=1, precision=Precision.FP32)
    reference_model = transformers.WhisperForConditionalGeneration.from_pretrained(directory).eval()
    extractor, config = transformers.WhisperFeatureExtractor(), reference_model.generation_config
    matches = []
    for samples, language in islice(read_utterances(), UTTERANCE_COUNT):
        features = extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        context, task = vocabulary.build_context(()), vocabulary.build_task(language)
        frames = features[0].T.contiguous().numpy()
        request = AsrRequest(frames, len(frames), context, task, MAX_OUTPUT_TOKENS)
        [result] = engine.transcribe_batch([request])
        with torch.no_grad():
            inputs = torch.tensor([[*context, *task, *result.tokens]])
            logits = reference_model(features, decoder_input_ids=inputs).logits[0, len(task) :]
        logits[:, config.suppress_tokens] = logits[0, config.begin_suppress_tokens] = -torch.inf
        tokens = [*result.tokens, *[vocabulary.end_token] * (not result.is_truncated)]
        matches.append(logits.argmax(-1).tolist()[: len(tokens)] == tokens)
    print(f"whisper-{size}: {sum(matches)} of {len(matches)} utterances are equal")
    assert sum(matches) >= 0.99 * len(matches) > 0
