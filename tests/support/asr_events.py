"""A reference implementation of the semantics of `AsrEvent`, independent of the captioner."""


def get_utterances(events):
    """Return the final text of each non-empty utterance. A final event ends an utterance."""
    utterances, text = [], ""
    for event in events:
        if event.is_incremental or event.text.strip():
            assert event.offset <= len(text)
            text = text[: event.offset] + event.text
        if event.final:
            utterances.append(text)
            text = ""
    return [" ".join(text.split()) for text in [*utterances, text] if text.strip()]
