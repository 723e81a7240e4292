"""Recognises a small number that is written as a word, in the forms that inflection gives it."""

import functools
import re
import unicodedata

from nmt_jax.text import languages

SMALL_NUMBERS = (*range(13), 20, 100)  # Those that style guides spell out.
# For each of `SMALL_NUMBERS`, a pattern for the start of its word. That takes in compounds such as `zweijährig`.
_WORDS = {
    "ar": "صفر واحد|أحد|إحدى|أول اثن|ثاني|\\w+[اي]ن\\b ثلاث|ثالث أربع|رابع خمس|خامس ست|سادس "
    "سبع|سابع ثمان|ثامن تسع|تاسع "
    "عشر|عاشر عشر عشر عشر مائ|مئ",
    "cs": "nul jed[en]|prvn dv[aěo]|druh tř[ie] čtyř|čtvrt pět|pát šest sedm osm dev[ěíá] des[eíá] jedenáct dvanáct "
    "dvac st[oaě]\\b",
    "de": "null ein|erst zwei|beide drei|dritt vier fünf sechs sieb acht neun zehn elf zwölf zwanzig (?:ein)?hundert",
    "en": "zero|nil one\\b|an?\\b|first|once two|second|both|twice three|third four five|fifth six seven eight nin[et] "
    "ten(?:th)?\\b eleven twel[vf]|dozen twent hundred",
    "es": "cero un[oa]?\\b|primer dos\\b|segund tres|tercer cuatro|cuart cinco|quint seis|sext siete|séptim ocho|octav "
    "nueve|noven diez|décim once doce veinte cien",
    "fr": "zéro une?\\b|premi deux|second trois quatr cinq six sept huit neu[fv] dix onz douz vingt cent",
    "it": "zero un[oa]?\\b|prim due|second tre|terz quattro|quart cinque|quint sei|sest sett "
    "ott nove|non[oa] dieci|decim "
    "undic dodic vent[ie] cent",
    "nl": "nul [eé][eé]n|eerst twee drie|derde vier vijf zes zeven acht negen tien elf twaalf twintig honderd",
    "pl": "zer jed[en]|pierwsz dw[aiuóo]|drug trz[ey] czter|czwart pię[ćc]|piąt sześ|szóst sied|siódm osiem|ośm|ósm "
    "dziewi dziesi jedena dwuna|dwana dwudzie|dwadzie st[ou]\\b",
    "pt": "zero uma?\\b|primeir dois|duas|segund três|terceir quatro|quart cinco|quint seis|sext sete|sétim oito|oitav "
    "nove|non[oa] dez|décim onze doze vinte cem|cento",
    "ru": "н[оу]л од[ин]|перв дв[аеуо]|втор тр[иеёо] четыр|четв пят шест сем[ьие]|седьм "
    "вос[еь]м девят десят одиннадцат "
    "двенадцат двадцат ст[оа]\\b|сот",
    "tr": "sıfır bir|ilk iki üç dör[td] beş altı yedi sekiz dokuz on on on yirmi yüz",
}
_ARABIC_CLITICS = "(?:[وفبلك]|ال|لل){0,3}"
_HAN_NUMBER = re.compile("[〇零一二两兩三四五六七八九十百千]{1,12}")


def knows(language: str) -> bool:
    """Returns whether the number words of a language are known."""
    return languages.primary(language) in (*_WORDS, "zh", "ja")


def count(text: str, number: int, language: str) -> int:
    """Returns how often `text` has a word for `number`. In Han characters, it may be any number below 10,000."""
    in_han = sum(_han_value(numeral) == number for numeral in _HAN_NUMBER.findall(text))
    if number not in SMALL_NUMBERS or languages.primary(language) not in _WORDS:
        return in_han
    return in_han + len(_pattern(languages.primary(language), number).findall(text.lower()))


@functools.cache
def _pattern(language: str, number: int) -> re.Pattern[str]:
    stems = dict(zip(SMALL_NUMBERS, _WORDS[language].split(), strict=True))[number]
    return re.compile(rf"\b{_ARABIC_CLITICS if language == 'ar' else ''}(?:{stems})")


def _han_value(numeral: str) -> int:
    """Returns the value of `二十五`, or of `二〇二五`, which is written digit by digit."""
    total, digits = 0, 0
    for character in numeral:
        value = 2 if character in "两兩" else int(unicodedata.numeric(character))
        if value < 10:
            digits = 10 * digits + value
        else:
            total, digits = total + (digits or 1) * value, 0
    return total + digits
