import pytest

from unflicker.text.segmentation import find_sentence_ends, split_sentences
from unflicker.text.tokenization import split_words

# "|" marks each sentence boundary.
CASES = [
    ("en", "Prof. Adeyemi rang Mrs. Roth at 7 p.m. from the station."),
    ("en", "The ticket is 4.20 euros and the trip takes approx. 3 hours."),
    ("en", "It takes approx. three hours."),
    ("en", "Col. Ruiz and Lt. Park reached Mt. Kenya on Feb. 9 by bus."),
    ("en", "We live at No. 4 in that street."),
    ("en", "My niece is 9. |Her brother is older."),
    ("en", "Nobody sings worse than I. |A cat does better."),
    ("en", "Nobody told me. |I left."),
    ("en", "It was built by I. M. Pei and John F. Smith."),
    ("en", "the train is late. |we wait outside. |it starts to rain."),
    ("en", "She hesitates… |The door opens."),
    ("en", "And then... we left."),
    ("en", '"Who is it?" she asked. |"Nobody. |Go to sleep." |So she did.'),
    ("en", "no marks at all so nothing is cut here"),
    ("de", "Am 9. November kommen z. B. drei Gäste."),
    ("de", "Wir brauchen ca. 30 Stühle und evtl. Tische."),
    ("de", "Der Verein feiert sein 125. Jubiläum am 2.11. (Freitag) im Saal."),
    ("de", "Er ruft: „Das Essen ist fertig.“ |Niemand kommt."),
    ("de", "Das war 1989. |Danach zogen wir um."),
    ("cs", "Narodil se 5. května. |Žije v Brně."),
    ("fr", "Il dit : « Viens ici. » |Elle refuse. |« Non ! »"),
    ("hi", "आज बारिश हो रही है। |हम घर पर हैं। |चाय तैयार है।"),
    ("ar", "أين المحطة؟ |القطار متأخر."),
    ("ur", "آج بارش ہے۔ |ہم گھر پر ہیں۔"),  # noqa: RUF001
    ("zh", "她问：“你饿了吗？”|我点了点头。"),  # noqa: RUF001
    ("zh", "请访问示例.com获取信息。|谢谢。"),
    ("ja", "母は「もう遅い。」と答えた。|雨が降る。"),
]


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(("language", "marked"), CASES)
def test_split_sentences_finds_marked_boundaries(language, marked, is_known):
    sentences = split_sentences(marked.replace("|", ""), language if is_known else None)
    assert sentences == [sentence.strip() for sentence in marked.split("|")]


@pytest.mark.parametrize(("language", "marked"), CASES)
def test_boundaries_are_stable_while_text_grows(language, marked):
    words = split_words(marked.replace("|", ""))
    ends = list(find_sentence_ends(words, language))
    for count in range(len(words)):
        expected = [end for end in ends if end < count]
        assert list(find_sentence_ends(words[:count], language)) == expected


@pytest.mark.parametrize(("language", "count"), [("en", 2), ("EN-gb", 2), ("de", 1), ("de_AT", 1)])
def test_language_decides_whether_dotted_number_is_ordinal(language, count):
    assert len(split_sentences("Room 12. Peter waits.", language)) == count
