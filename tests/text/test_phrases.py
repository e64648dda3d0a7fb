from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflicker.text.phrases import PhraseReplacer, generate_plurals


@pytest.mark.parametrize(
    ("phrase", "text", "expected"),
    [
        ("F#", "F# is not plan F, F+ or f#.", "X is not plan F, F+ or f#."),
        ("g++", "Run G++, not g or g+.", "Run X, not g or g+."),
        ("R", "R and R++ (R)", "X and R++ (X)"),
        (".NET", "A NET gain for .NET. ASP.NET too.", "A NET gain for X. ASP.NET too."),
        ("net", ".net, example.net or a net...net", ".net, example.net or a X...X"),
        ("Node.js", "Use node.js on a node. JS is slow.", "Use X on a node. JS is slow."),
        ("R&D", "R&D, R & D, R D", "X, X, R D"),
        ("WHO", "Who knows who runs the WHO?", "Who knows who runs the X?"),
        ("Paris", "PARIS or paris, not Parisian", "X or X, not Parisian"),
        ("good grief", "Good grief. Good, grief. Good. Grief", "X. Good, grief. Good. Grief"),
        ("good grief", "good - grief, good-grief", "good - grief, X"),
        ("yes, sir", "Yes, sir. Yes sir.", "X. Yes sir."),
        ("can", "The can's lid can't be can-shaped", "The X's lid can't be X-shaped"),
        ("o'clock", "six o\u2019clock", "six X"),
        ("ordinateur", "l'ordinateur", "l'X"),
        ("कम", "कम कमी", "X कमी"),
        ("東京", "東京都と京都", "X都と京都"),
        ("SQL", "これはSQLです", "これはXです"),
    ],
)
def test_phrase_matches(phrase, text, expected):
    assert PhraseReplacer([(phrase, "X")]).replace_matches(text, True) == expected


def test_longest_match_wins_and_capitals_break_a_tie():
    replacer = PhraseReplacer([("US", "1"), ("us", "2"), ("US army", "3")])
    assert replacer.replace_matches("US, Us, US Army, US navy", True) == "1, 2, 3, 1 navy"


def test_empty_replacement_leaves_no_stray_punctuation():
    replacer = PhraseReplacer([("you know", "")])
    assert replacer.replace_matches("You know, it is, you know, late you know.", True) == (
        "it is, late."
    )
    assert replacer.replace_matches("You know.", True) == ""


@pytest.mark.parametrize(
    ("text", "expected"),
    [("so (good", "so"), ("so good,", "so good,"), ("so good grief", "so X"), ("new", "new")],
)
def test_only_a_possible_phrase_start_is_withheld(text, expected):
    replacer = PhraseReplacer([("good grief", "X"), ("NEW DEAL", "Y")])
    assert replacer.replace_matches(text, False) == expected


@pytest.mark.parametrize(
    ("words", "space"), [(["a", "A", "b", "b,", "a-b", "(a", "b-a", "A+"], " "), ("日本語", "")]
)
@given(data=st.data())
def test_result_only_grows(words, space, data):
    phrases = st.lists(st.sampled_from(words), min_size=1, max_size=3).map(space.join)
    entries = st.lists(st.tuples(phrases, st.sampled_from(["X", "Y Z", ""])), max_size=4)
    replacer = PhraseReplacer(data.draw(entries))
    text = data.draw(st.lists(st.sampled_from(words), max_size=10))
    prefixes = [space.join(text[:count]) for count in range(len(text) + 1)]
    results = [replacer.replace_matches(prefix, False) for prefix in prefixes]
    results.append(replacer.replace_matches(prefixes[-1], True))
    assert all(after.startswith(before) for before, after in pairwise(results))


@pytest.mark.parametrize(
    ("language", "singular", "plural"),
    [
        ("en", "dummy", "dummies"),
        ("", "witch", "witches"),
        ("de", "idiot", "idioten"),
        ("de", "pfeife", "pfeifen"),
        ("es", "bribón", "bribones"),
        ("fr", "blaireau", "blaireaux"),
        ("it", "cretino", "cretini"),
    ],
)
def test_regular_plural_is_generated(language, singular, plural):
    assert plural in generate_plurals(singular, language)
