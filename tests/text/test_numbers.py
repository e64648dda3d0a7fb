import pytest

from unflicker.text.numbers import (
    convert_numbers_to_digits,
    find_number_runs,
    remove_unfinished_number,
)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "Forty-one rooms and eighty six beds.", "41 rooms and 86 beds."),
        ("en", "It took (three hundred and twelve) days.", "It took (312) days."),
        ("en", "a hundred and fifty seats", "150 seats"),
        ("en", "thirty-two million voters", "32 million voters"),
        ("en", "NINETY-SEVEN POINT FIVE PERCENT", "97.5 PERCENT"),
        ("en", "She is thirty. Two of us are forty-two.", "She is thirty. Two of us are 42."),
        ("en", "between twenty-five and thirty-five", "between 25 and 35"),
        ("en", "at seven forty-five", "at seven 45"),
        ("en", "a sixty-eight-year-old pilot", "a 68-year-old pilot"),
        ("en", "from nineteen oh six to twenty twenty-three.", "from 1906 to 2023."),
        ("en", "zero point zero five or one point five volts", "0.05 or 1.5 volts"),
        ("en", "three point five billion years", "3.5 billion years"),
        ("de", "vier Komma zwei Millionen Euro", "4,2 Millionen Euro"),
        ("fr", "deux virgule cinq millions", "2,5 millions"),
        ("es", "uno coma cero cinco millones", "1,05 millones"),
        ("de", "Es kamen dreiundachtzig Leute.", "Es kamen 83 Leute."),
        ("fr", "soixante-dix-sept jours", "77 jours"),
        ("es", "cuarenta y dos libros", "42 libros"),
    ],
)
def test_compound_cardinals_are_converted(language, text, expected):
    assert convert_numbers_to_digits(text, language) == expected


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "one of them saw twelve, or forty, or two hundred"),
        ("en", "hundreds and thirty more"),
        ("en", "he is sixty and four of his friends are too"),
        ("en", "a twenty second delay"),
        ("en", "at seven thirty"),
        ("en", "twenty thirty people, eighteen nineteen years old"),
        ("en", "thirty-two hundredths, or forty-one thirds"),
        ("en", "at one point five people left"),
        ("en", "between four hundred and six hundred"),
        ("en", "between four hundred and six thousand"),
        ("en", "4 thousand two hundred and ten"),
        ("en", "at one point five million people left"),
        ("en", "a five point plan"),
        ("en", "two million six hundred thousand"),
        ("en", "a shop called Forever Twenty One"),
        ("de", "zwischen vier und dreißig"),
        ("fr", "dix pour cent"),
        ("fr", "deux virgule cinq mille"),
        ("es", "dos coma cinco mil millones"),
        ("cs", "ninety-four"),
        (None, "ninety-four"),
    ],
)
def test_ambiguous_and_simple_numbers_are_unchanged(language, text):
    assert convert_numbers_to_digits(text, language) == text


@pytest.mark.parametrize(
    ("language", "spelled", "digits", "key"),
    [
        ("en", "twenty twenty six", "2026", "2026"),
        ("en", "nineteen oh eight", "1908,", "1908"),
        ("en", "oh, eight zero zero one two", "800-12", "80012"),
        ("en", "a thousand", "$1,000", "1000"),
        ("en", "four point two million", "4.2 million", "4200000"),
        ("en", "one point five", "1.5", "1.5"),
        ("en", "thirty third", "33rd", "33"),
        (None, "nine fifteen", "9:15", "915"),
        ("de", "drei Komma sieben", "3,7", "3.7"),
        ("de", "zweitausend", "2.000", "2000"),
    ],
)
def test_spelled_out_run_and_its_digits_have_equal_keys(language, spelled, digits, key):
    for text in (spelled, digits):
        assert [run.key for run in find_number_runs(text.split(), language)] == [key]


def test_runs_have_word_indices_and_end_at_punctuation():
    words = ["gate", "twenty", "two,", "six", "or", "7"]
    assert find_number_runs(words, "en") == [(1, 3, "22"), (3, 4, "6"), (5, 6, "7")]
    assert find_number_runs(words, "cs") == [(5, 6, "7")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("we need six hundred", "we need"),
        ("we need six hundred and", "we need"),
        ("we need forty point", "we need"),
        ("eighty", ""),
        ("in nineteen eighty four", "in"),
        ("dial nine eight seven six five", "dial nine eight seven"),
        ("we need six hundred,", "we need six hundred,"),
        ("we need six chairs", "we need six chairs"),
        ("we need chairs and", "we need chairs and"),
        ("we need 600", "we need 600"),
    ],
)
def test_unfinished_number_is_removed(text, expected):
    assert remove_unfinished_number(text, "en") == expected
