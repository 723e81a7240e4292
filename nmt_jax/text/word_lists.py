"""Small lists of words of the main languages, in lower case: abbreviations, and the commonest function words."""

import functools
from typing import NamedTuple

from nmt_jax.text import languages

# A missing abbreviation only splits a sentence in two, but a common word that is listed joins two sentences, and a
# model then tends to drop one. So those that are words elsewhere are listed by language. "" is for all languages.
_TITLES = {
    "": "mr mrs ms dr dra prof sr sra srta mt hr fr mme mlle mgr rev gen col capt lt sgt gov sen sig ud uds ee",
    "en": "messrs maj cpl adm cmdr rep pres hon supt det insp ft",
    "de": "hrn dipl ing med",
    "es": "sres sras dña lic ing av avda gral sta sto",
    "pt": "sres exmo exma eng profa av sta sto",
    "fr": "mm mmes pr me ste",
    "it": "dott avv ing arch egr gent on",
    "nl": "dhr mevr drs ir ing",
    "cs": "ing bc mudr judr phdr rndr doc",
    "pl": "inż hab ks",
    "tr": "doç av sn yrd op",
}
_NEVER_FINAL = {
    "": "vs ca cf bzw vgl ggf inkl evtl sog approx e.g i.e z.b d.h ул им см",
    "en": "eg ie incl excl esp viz",
    "de": "bspw zzgl exkl insb geb gem bzgl sog u.a v.a z.t i.d.r",
    "es": "ej p.ej aprox",
    "pt": "p.ex aprox",
    "fr": "env p.ex c.-à-d",
    "it": "es p.es cfr",
    "nl": "bijv bv o.a d.w.z m.b.t t.o.v",
    "cs": "např tzv tzn tj resp popř sv ul nám",
    "sk": "napr tzv tzn tj resp sv ul",
    "pl": "np tzw tzn tj m.in ul al św",
    "tr": "örn bkz",
    "ru": "т.е т.к напр проф акад св тов пер просп",
    "uk": "напр проф вул ім див",
    "sv": "t.ex bl.a dvs s.k",
    "da": "f.eks bl.a dvs",
    "no": "f.eks bl.a dvs",
}
_MAYBE_FINAL = {
    "": "inc ltd co corp bros llc plc pty pvt cie ltda gmbh etc jr st ph.d",
    "en": "dept univ assn intl ave blvd rd govt est misc",
    "de": "usw str mio mrd tsd jh chr std",
    "es": "cía dpto uu hnos",
    "pt": "cia",
    "fr": "bd",
    "it": "ecc",
    "nl": "enz",
    "cs": "atd apod spol mil mld",
    "pl": "itd itp sp tys mln",
    "tr": "vb şti cad sok mah",
    "ru": "др пр гг тыс млн млрд руб обл",
}
_BEFORE_NUMBERS = {
    "": "no nr nos art abs fig abb vol ch sec tel pp pág jan feb aug sep sept oct nov dec",
    "en": "mar apr jun jul ext ver eq ref para op",
    "de": "kap bd tab okt dez",
    "es": "núm cap págs",
    "pt": "cap págs",
    "fr": "chap tél",
    "it": "pag cap",
    "cs": "str obr odst",
    "pl": "str godz rys",
    "ru": "стр рис табл гл ст тел",
}
# Articles, pronouns, conjunctions, prepositions and auxiliaries.
_FUNCTION_WORDS = {
    "en": "a an the i it he we you she they this that these those there here if in but then please click my your his "
    "her our their its what who why when where how is are was were do does did have has not and of to with for "
    "on at so however yes can",
    "de": "der die das den dem ein eine einen einem einer ich du er sie es wir ihr dies diese dieser wenn aber dann "
    "bitte mein was wer warum wo wie ist sind war hat haben nicht und zu mit für auf im in",
    "es": "el la los las un una yo tú él ella ellos nosotros usted este esta esto eso si pero mi su qué quién por "
    "cuándo dónde cómo es está son no y de que con para en se me lo del al",
    "pt": "o a os as um uma eu ele ela eles nós você este esta isto isso se mas meu seu quem por quando onde como é "
    "está são não e de que com para em do da no na",
    "fr": "le la les un une je tu il elle ils elles nous vous on ce cette si mais mon son qui pourquoi quand où "
    "comment est sont ne pas et de des du que avec pour dans sur en",
    "it": "il lo la gli le un una io tu lui lei noi voi questo questa se ma mio suo chi perché quando dove come è "
    "sono non e di che con per in del della",
    "nl": "de het een ik jij je hij zij ze wij we dit dat deze als maar dan mijn wat wie waarom waar hoe is zijn niet "
    "en van met voor op in",
    "cs": "já ty on ona my vy to ten tento pokud když ale pak můj co kdo proč kde jak je jsou jsem byl není a se na v "
    "ve s z že pro",
    "pl": "ja ty on ona my wy to ten jeśli gdy ale mój co kto dlaczego gdzie jak jest są był nie i się na w z że dla "
    "do",
    "tr": "bir bu şu o ben sen biz siz onlar eğer ama sonra lütfen benim ne kim neden nerede nasıl değil ve ile için "
    "çok var yok de da",
    "ru": "я ты он она оно мы вы они это этот если но потом мой что кто почему когда где как был не и в на с для по",
    "uk": "я ти він вона воно ми ви вони це цей якщо але потім мій що хто чому коли де як був не і в на з для та",
}
_SUBJECT_PRONOUNS = {
    "en": "i he she it we you they",
    "de": "ich er wir",
    "es": "yo él",
    "fr": "je il elle nous",
    "pt": "eu ele ela",
    "ru": "я он она мы",
}
_WORDS_FOR_ONE = {
    "en": "one a an",
    "de": "ein eine einen einem einer eines",
    "es": "un una",
    "pt": "um uma",
    "fr": "un une",
    "it": "un una uno",
    "nl": "een één",
    "cs": "jeden jedna jedno jednu jednoho jedné",
    "pl": "jeden jedna jedno jedną jednego",
    "tr": "bir",
    "ru": "один одна одно одну одного одной",
    "uk": "один одна одне одну одного",
}


class Abbreviations(NamedTuple):
    """Abbreviations without their final stop."""

    titles: frozenset[str]  # These have a capital, and a name follows.
    never_final: frozenset[str]
    maybe_final: frozenset[str]  # The next word shows whether the stop ends the sentence too.
    before_numbers: frozenset[str]  # Elsewhere these are words.


@functools.cache
def abbreviations(language: str) -> Abbreviations:
    """Returns the abbreviations of a language. Text in an unknown language is taken for English."""
    tables = _TITLES, _NEVER_FINAL, _MAYBE_FINAL, _BEFORE_NUMBERS
    code = _code(language) or "en"
    return Abbreviations(*(frozenset(f"{table['']} {table.get(code, '')}".split()) for table in tables))


@functools.cache
def function_words(language: str) -> frozenset[str]:
    """Returns the commonest function words of a language, or none if it is not listed."""
    return frozenset(_FUNCTION_WORDS.get(_code(language), "").split())


def subject_pronouns(language: str) -> list[str]:
    """Returns the pronouns that are likelier to begin a sentence than to go on with one."""
    return _SUBJECT_PRONOUNS.get(_code(language), "").split()


def words_for_one(language: str) -> list[str]:
    """Returns the words that stand for the number 1 before a noun."""
    return _WORDS_FOR_ONE.get(_code(language), "").split()


def _code(language: str) -> str:
    code = languages.primary(language) if language else ""
    return "no" if code in ("nb", "nn") else code
