"""Seeded ASR simulators that rewrite their hypotheses, and that know what was really said."""

import random
import re
from string import ascii_lowercase
from typing import NamedTuple

from unflicker.formats.asr.event import AsrEvent, Word
from unflicker.metrics.erasure import count_common_prefix

DISCONNECT = "disconnect"


class EventEncoder:
    """Converts whole hypotheses into events, which may be incremental."""

    def __init__(self, is_incremental):
        self.is_incremental, self.previous_text = is_incremental, ""

    def encode_text(self, text, final, time):
        offset = count_common_prefix(self.previous_text, text) if self.is_incremental else 0
        self.previous_text = "" if final else text
        return AsrEvent(
            text[offset:], final, time, offset=offset, is_incremental=self.is_incremental
        )


def create_unique_word(rng, index):
    stem = "".join(rng.choices(ascii_lowercase, k=rng.randint(2, 6)))
    return stem + ascii_lowercase[index // 26] + ascii_lowercase[index % 26]


class UnstableAsr:
    """Moves punctuation, respells words, shrinks its text and reconnects, far more than real ASR.

    Each word is unique and has two spellings, so a caption shows which spoken word it stands for.
    """

    def __init__(self, seed, word_count=150):
        self._rng, self.word_count, self.is_spaced = random.Random(seed), word_count, seed % 3 > 0
        self._encoder, self._time = EventEncoder(is_incremental=bool(seed % 2)), 0.0
        self._final_rate = self._rng.choice([0, 0.03, 0.15])
        self._terminal_rate = self._rng.choice([0, 0.1, 0.25])
        self._spellings = list(map(self._create_spellings, range(word_count)))
        self.indices = {word: i for i, pair in enumerate(self._spellings) for word in pair}

    def _create_spellings(self, index):
        if not self.is_spaced:
            return chr(0x4E00 + 2 * index), chr(0x4E01 + 2 * index)
        word = create_unique_word(self._rng, index)
        return f"{word}s", f"{word}d"

    def find_words(self, text):
        words = re.findall(r"\w+" if self.is_spaced else r"\w", text.lower())
        return [word for word in words if word != "oh"]

    def _create_event(self, words, final=False):
        self._time += self._rng.choice([0.02, 0.3, 0.3, 1, 1, 7])
        text = ""
        for index, spelling, mark in words:
            word = "oh" if index is None else self._spellings[index][spelling]
            if self.is_spaced:
                text += (word.capitalize() if not text or text[-2] == "." else word) + f"{mark} "
            else:
                text += word + mark.replace(".", "\u3002").replace(",", "\u3001")
        return self._encoder.encode_text(text.strip(), final, self._time)

    def _choose_mark(self):
        is_terminal = self._rng.random() < self._terminal_rate
        return "." if is_terminal else self._rng.choice(",     ").strip()

    def _rewrite_word(self, words):
        position = self._rng.randrange(max(0, len(words) - 25), len(words))
        index, spelling, _ = words[position]
        # In a hypothesis of one or two characters, another spelling looks like a new hypothesis.
        if self.is_spaced or position > 4:
            spelling = self._rng.randrange(2)
        words[position] = (index, spelling, self._choose_mark())
        if self.is_spaced and len(words) > 90 and self._rng.random() < 0.3:
            words.insert(len(words) - self._rng.randint(85, 90), (None, 0, ""))

    def __iter__(self):
        rng, words = self._rng, []
        for index in range(self.word_count):
            words.append((index, rng.randrange(2), self._choose_mark()))
            if rng.random() < 0.3:
                continue
            if rng.random() < 0.5:
                self._rewrite_word(words)
            if rng.random() < 0.1:
                yield self._create_event(words[: -rng.randint(1, 12)])
            if rng.random() < 0.3:  # Whisper ends any hypothesis with a full stop.
                yield self._create_event([*words[:-1], (*words[-1][:2], ".")])
            final = rng.random() < self._final_rate
            yield self._create_event(words, final)
            if final:
                words = []
            elif len(words) > 1 and rng.random() < 0.02:
                yield DISCONNECT
                if not self._encoder.is_incremental and rng.random() < 0.5:
                    yield self._create_event(words)
                else:
                    words, self._encoder.previous_text = [], ""
        yield self._create_event(words, final=True)
        yield AsrEvent("", True, self._time)


class Token(NamedTuple):
    text: str  # The correct transcription.
    draft: str  # What the ASR system writes until it corrects itself. It may be empty.
    start: float


_NUMBERS = {"47": "forty seven", "1969": "nineteen sixty nine", "350": "three hundred and fifty"}
_WRONG_NUMBERS = {"47": "57", "1969": "1959", "350": "315"}
_NOISE = ["um,", "uh", "[BLANK_AUDIO]", "(coughs)"]


class CorrectingAsr:
    """Mishears words, numbers and negations, and corrects them up to two sentences later.

    It also writes fillers and tags, ends partials with a full stop, stalls and reconnects. The
    speaker sometimes repeats a sentence. `sentences` holds what was really said.
    """

    def __init__(self, seed, sentence_count=14):
        self._rng, self._is_timed = random.Random(seed), seed % 3 == 0
        self._encoder = EventEncoder(is_incremental=seed % 3 == 1)
        self._word_indices, self._time = iter(range(26 * 26)), 0.0
        self._drafts = []
        for _ in range(sentence_count):
            is_repeat = self._drafts and self._rng.random() < 0.15
            self._drafts.append(self._drafts[-1] if is_repeat else self._create_sentence())
        self.sentences = [
            [text for text, _ in words if text not in _NOISE] for words in self._drafts
        ]

    def _create_word(self):
        return create_unique_word(self._rng, next(self._word_indices))

    def _create_sentence(self):
        rng = self._rng
        words = [(word := self._create_word(), word) for _ in range(rng.randint(5, 9))]
        index, number = rng.randrange(3, len(words)), rng.choice(list(_NUMBERS))
        match rng.choice(["none", "misheard", "spelled", "number", "negation", "suffix", "noise"]):
            case "misheard":
                words[rng.choice([index, -1])] = (self._create_word(), self._create_word())
            case "spelled":
                words[rng.choice([index, -1])] = (number, _NUMBERS[number])
            case "number":
                words[rng.choice([index, -1])] = (number, _WRONG_NUMBERS[number])
            case "negation":
                words.insert(index, ("not", ""))
            case "suffix":
                words.insert(index, ("cannot", "can"))
            case "noise":
                words.insert(index, (noise := rng.choice(_NOISE), noise))
        return words

    @staticmethod
    def find_words(text):
        """Return the words of `text`, with its numbers in digits."""
        text = text.lower()
        for digits, spelled in _NUMBERS.items():
            text = text.replace(spelled, digits)
        return re.findall(r"\w+", text)

    def _create_event(self, tokens, corrected_count, final=False, suffix=""):
        words = [
            Word(text, token.start, token.start + 0.3)
            for index, token in enumerate(tokens)
            if (text := token.text if index < corrected_count else token.draft)
        ]
        text = " ".join(word.text for word in words)
        text += suffix if text[-1].isalnum() else ""
        event = self._encoder.encode_text(text, final, self._time)
        return event.with_words(words) if self._is_timed else event

    def __iter__(self):
        rng, tokens, corrected_count, audio_time = self._rng, [], 0, 0.0
        for sentence in self._drafts:
            for index, pair in enumerate(sentence):
                texts = [text.capitalize() if index == 0 else text for text in pair]
                mark = "." if index == len(sentence) - 1 else ""
                tokens.append(Token(*(text + mark for text in texts), audio_time))
                audio_time, self._time = audio_time + 0.3, self._time + 0.3
                if rng.random() < 0.1 or len(tokens) - corrected_count > 20:
                    corrected_count = len(tokens)
                yield self._create_event(tokens, corrected_count, suffix=rng.choice(["", "", "."]))
                if rng.random() < 0.06:
                    self._time += rng.choice([3, 8])
                elif len(tokens) > 3 and not self._encoder.is_incremental and rng.random() < 0.03:
                    yield DISCONNECT
                    yield self._create_event(tokens, corrected_count)
            if rng.random() < 0.4 or sentence is self._drafts[-1]:
                yield self._create_event(tokens, len(tokens), final=True)
                tokens, corrected_count = [], 0
