"""Closed word classes by ISO 639-1 code, as `normalize_word` writes them."""


def _parse_lists(**words_by_language: str) -> dict[str, frozenset[str]]:
    return {code: frozenset(words.split()) for code, words in words_by_language.items()}


# Only hesitation sounds that are not also words of the language, as "um" is in German.
FILLERS = _parse_lists(
    cs="ehm eee",
    de="äh ähm öh öhm",
    en="um umm uh uhh uhm er erm ehm hmm",
    es="ehm emm",
    fr="euh heu",
    it="ehm uhm",
    nl="uh uhm ehm",
)
NEGATIONS = _parse_lists(
    cs="ne není nikdy nic nikdo bez",
    de="nicht nichts nie niemals niemand nein ohne kein keine keinem keinen keiner keines",
    en="no not never none nothing nobody neither nor without cannot cant couldnt dont doesnt "
    "didnt isnt arent wasnt werent wont wouldnt shouldnt mustnt hasnt havent hadnt aint",
    es="no nunca nada nadie ni sin jamás tampoco",
    fr="non pas jamais rien ni sans aucun aucune",
    it="no non mai niente nessuno senza",
    nl="nee niet niets nooit niemand geen zonder",
    pt="não nunca nada ninguém nem sem",
    ru="не нет ни никогда без",
    zh="不 没 沒 别 別 无 無 未",
)
# Words that usually start a clause. "And" is omitted, because it often joins two nouns.
CONJUNCTIONS = _parse_lists(
    cs="ale protože když takže pokud aby který",
    de="aber weil denn wenn obwohl dass sondern damit",
    en="but because so when while although if which where",
    es="pero porque cuando aunque mientras",
    fr="mais parce car quand lorsque donc",
    it="ma perché quando mentre quindi",
    nl="maar omdat want wanneer terwijl dus",
    pt="mas porque quando embora enquanto",
)
# ASR systems often exchange these, which does not change what a sentence states.
FUNCTION_WORDS = _parse_lists(
    de="der die das dem den des ein eine einem einen einer und dass ist",
    en="the and that this these those its are was were has have had for "
    "ive youve weve theyve youd theyd youll theyll youre theyre hes shes thats",
)
