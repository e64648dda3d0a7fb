"""A queue of caption text that knows the age of each part."""

from collections import deque
from itertools import islice


class TextQueue:
    def __init__(self) -> None:
        self._chunks: deque[tuple[float, str]] = deque()  # (time queued, text)

    def __bool__(self) -> bool:
        return bool(self._chunks)

    @property
    def oldest_time(self) -> float:
        return self._chunks[0][0]

    def append(self, text: str, time: float) -> None:
        if text:
            self._chunks.append((time, text))

    def peek_text(self, max_length: int | None = None) -> str:
        return "".join(text for _, text in islice(self._chunks, max_length))[:max_length]

    def remove_prefix(self, length: int) -> None:
        while length > 0:
            time, text = self._chunks.popleft()
            if len(text) > length:
                self._chunks.appendleft((time, text[length:]))
            length -= len(text)

    def pop_older_than(self, time: float) -> str:
        texts = []
        while self._chunks and self.oldest_time < time:
            texts.append(self._chunks.popleft()[1])
        return "".join(texts)
