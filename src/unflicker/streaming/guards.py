"""The guards of `decoding.translate` for a sentence that is still growing.

Omissions are translated only at the final update, when no retranslation can add them any more.
"""

from unflicker.decoding.options import Capability
from unflicker.decoding.protocol import Request, Translator
from unflicker.decoding.translate import TranslatedSegment, TranslationJob
from unflicker.models.vocabulary import Tokens
from unflicker.text.numbers import convert_numbers_to_digits, remove_unfinished_number
from unflicker.text.tokenization import is_sentence_terminal


class SentenceGuards:
    """Prepares the model's input, and the requests whose attention will reveal an omission."""

    def __init__(self, translator: Translator, append_only: bool) -> None:
        self._language, self._append_only = translator.vocabulary.normalizer.language, append_only
        self._has_attention = Capability.CROSS_ATTENTION in translator.capabilities
        self._requests: dict[Tokens, Request] = {}  # The latest request of each segment.

    def convert_numbers(self, source: str, is_final: bool) -> str:
        """If commits are irrevocable, also withhold a number whose value may still change."""
        if self._append_only and not is_final:
            source = remove_unfinished_number(source, self._language)
        return convert_numbers_to_digits(source, self._language)

    def _restore_request(self, part: TranslatedSegment | Request) -> TranslatedSegment | Request:
        """Replace a cached `part` that lacks attention by its request. The result is the same."""
        if isinstance(part, Request) or part.result.hypotheses[0].attention is not None:
            return part
        request = self._requests.get(part.source)
        return request._replace(draft=part.result.draft) if request else part

    def request_attention(self, job: TranslationJob, is_final: bool) -> TranslationJob:
        """Return `job`, changed so that a final translation has the attention of all layers."""
        if not self._has_attention:
            return job
        parts = list(map(self._restore_request, job.segments)) if is_final else job.segments
        requests = self._requests | {request.source: request for request in job.requests}
        self._requests = {p.source: requests[p.source] for p in parts if p.source in requests}
        # Attention costs time for each forced token, so only a likely final text requests it.
        if not (is_final or (job.text and is_sentence_terminal(job.text[-1]))):
            return job
        return job._replace(
            segments=[
                part._replace(needs_attention=True, attention_layer=0)
                if isinstance(part, Request) and (is_final or not part.attention_layer)
                else part
                for part in parts
            ]
        )
