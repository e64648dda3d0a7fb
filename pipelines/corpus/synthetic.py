"""Generates a synthetic English-German corpus with both causes of flicker.

German puts participles, infinitives and the verbs of subordinate clauses last, and time before the
object, so later English words change earlier German ones. Most words have several translations,
and so does the past tense.
"""

import random
from collections.abc import Sequence
from typing import NamedTuple

from unflicker.formats.corpus.parallel import Pair


class _Verb(NamedTuple):
    infinitive: str
    past: str
    german: Sequence[str]  # Each has an infinitive, a past tense and a participle.


# Each phrase is the English text and its alternative German translations.
_SUBJECTS = (
    "the teacher|der Lehrer|die Lehrerin",
    "the doctor|der Arzt|die Ärztin",
    "the boy|der Junge|der Bub",
    "the neighbour|der Nachbar|die Nachbarin",
    "the baker|der Bäcker|die Bäckerin",
    "my father|mein Vater",
    "my mother|meine Mutter",
    "our grandfather|unser Großvater|unser Opa",
    "the child|das Kind",
    "Anna|Anna",
)
_OBJECTS = (
    "the car|das Auto|den Wagen",
    "the picture|das Bild|das Foto",
    "the bicycle|das Fahrrad|das Rad",
    "the sofa|das Sofa|die Couch",
    "the letter|den Brief|das Schreiben",
    "a computer|einen Computer|einen Rechner",
    "an orange|eine Orange|eine Apfelsine",
    "a book|ein Buch",
    "the old table|den alten Tisch",
    "a small lamp|eine kleine Lampe",
)
_TIMES = (
    "on Saturday|am Samstag|am Sonnabend",
    "in the morning|am Morgen|morgens",
    "in the evening|am Abend|abends",
    "after work|nach der Arbeit",
    "today|heute",
)
_LOCATIONS = (
    "in the shop|im Laden|im Geschäft",
    "at home|zu Hause|daheim",
    "in the garden|im Garten",
    "at the station|am Bahnhof",
)
_VERBS = [
    _Verb("buy", "bought", ["kaufen kaufte gekauft", "erwerben erwarb erworben"]),
    _Verb("get", "got", ["bekommen bekam bekommen", "erhalten erhielt erhalten"]),
    _Verb("find", "found", ["finden fand gefunden", "entdecken entdeckte entdeckt"]),
    _Verb("use", "used", ["benutzen benutzte benutzt", "verwenden verwendete verwendet"]),
    _Verb("clean", "cleaned", ["putzen putzte geputzt", "reinigen reinigte gereinigt"]),
    _Verb("sell", "sold", ["verkaufen verkaufte verkauft"]),
    _Verb("see", "saw", ["sehen sah gesehen"]),
]
_MODALS = ("wants to|will|möchte", "must|muss", "can|kann")
_CONJUNCTIONS = ("because|weil|da", "although|obwohl|obgleich", "when|als")


class _Clause(NamedTuple):
    english: str
    subject: str
    finite_verb: str
    time: str
    complements: str
    last_verb: str


def _sample_phrase(rng: random.Random, phrases: Sequence[str], probability: float = 1) -> Pair:
    """Return a random phrase and translation with `probability`, or else empty strings."""
    if rng.random() >= probability:
        return "", ""
    english, *translations = rng.choice(phrases).split("|")
    return english, rng.choice(translations)


def _generate_clause(rng: random.Random) -> _Clause:
    subject, direct_object = _sample_phrase(rng, _SUBJECTS), _sample_phrase(rng, _OBJECTS)
    location, time = _sample_phrase(rng, _LOCATIONS, 0.5), _sample_phrase(rng, _TIMES, 0.5)
    modal = _sample_phrase(rng, _MODALS, 0.3)
    verb = rng.choice(_VERBS)
    infinitive, past, participle = rng.choice(verb.german).split()
    if modal[0]:
        english_verb, finite, last = f"{modal[0]} {verb.infinitive}", modal[1], infinitive
    else:
        english_verb, (finite, last) = verb.past, rng.choice([(past, ""), ("hat", participle)])
    english = f"{subject[0]} {english_verb} {direct_object[0]} {location[0]} {time[0]}"
    return _Clause(english, subject[1], finite, time[1], f"{direct_object[1]} {location[1]}", last)


def _format_sentence(text: str) -> str:
    text = " ".join(text.split()).replace(" ,", ",")
    return f"{text[0].upper()}{text[1:]}."


def _generate_pair(rng: random.Random) -> Pair:
    main = _generate_clause(rng)
    before_verb, after_verb = main.subject, main.time
    if main.time and rng.random() < 0.45:
        before_verb, after_verb = after_verb, before_verb
    english = main.english
    german = f"{before_verb} {main.finite_verb} {after_verb} {main.complements} {main.last_verb}"
    if (conjunction := _sample_phrase(rng, _CONJUNCTIONS, 0.4))[0]:
        subordinate = _generate_clause(rng)
        english += f" {conjunction[0]} {subordinate.english}"
        german += (
            f", {conjunction[1]} {subordinate.subject} {subordinate.time} "
            f"{subordinate.complements} {subordinate.last_verb} {subordinate.finite_verb}"
        )
    return _format_sentence(english), _format_sentence(german)


def generate_synthetic_pairs(count: int, seed: int = 1) -> list[Pair]:
    """Return `count` pairs with distinct sources, so that no split leaks test data."""
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        pairs.setdefault(*_generate_pair(rng))
    return list(pairs.items())
