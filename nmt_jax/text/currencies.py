"""Notices a currency that a translation has lost or changed."""

import collections
import functools
import re

import regex

# How each currency may be written in place of its sign: its codes, and the start of its name in common languages.
_NAMES = {
    "$": r"usd|cad|aud|d[oó]ll?[aáä]r|pesos?\b|долл?ар|δολάρ|دولار|دلار|דולר|डॉलर|ดอลลาร์"
    r"|đô la|[美加澳港]元|美金|ドル|달러",
    "€": r"eur(?:os?|a|y|u|em|ech|ů|oa|on)?\b|avro|евро\b|євро\b|ευρώ|يورو|یورو|[אי]ירו|יורו"
    r"|यूरो|ยูโร|[欧歐]元|ユーロ|유로",
    "£": r"gbp|pounds?\b|pfund|pond|pund|punt|libra|libe?r[ay]?\b|livres?\b|sterlin|fun[td]"
    r"|фунт|λίρ|جنيه|[إا]سترليني|پوند"
    r"|पाउंड|ปอนด์|[镑鎊]|ポンド|파운드",
    "¥": r"jpy|cny|rmb|[yi]en|jen[ůy]|y[uü]an|j[uü]an|[ий]ен|юан|ين\b|يوان|[円元엔]|人民币|위안",
    "₹": r"inr|rs\b|r(?:ou|u)p[eií]|рупи|روبي|रुप|[卢盧]比|ルピー|루피",
    "₽": r"rub\b|ro?ub[le]|руб|روبل|[卢盧]布|ルーブル|루블",
    "₩": r"krw|won|вон|وون|[韩韓]元|ウォン|원",
    "₺": r"tl\b|try\b|lir[aey]|лир|لير|里拉|リラ",
    "₴": r"uah|h?[gh]r[yi][vw]n|грив|грн",
    "₪": r"ils\b|nis\b|s[ch]{1,2}ekel|шекел|שקל|شيكل",
    "¢": r"c[eé]nt|цент|سنت|美分|セント",
}
_COMMON = "$€£"  # Their names are looked for in a source too.
_SAME_SIGNS = str.maketrans("＄﹩￡￥￦￠₤", "$$£¥₩¢£")
_SIGN = regex.compile(r"(?V1)[\p{Sc}--[$¤]]|\$(?=\s?\d)|(?<=\d\s?)\$(?![\w@#{(.*])")  # Not a variable, nor `%1$s`.
_TELLTALE = regex.compile(r"[\p{Sc}\d]")


def currency_differs(source: str, translation: str) -> bool:
    """Returns whether the translation lacks the currency of an amount, both as a sign and as a word.

    A currency that the source names in a word counts only if another takes its place, since a pound is a weight too.
    """
    if not _TELLTALE.search(source):
        return False
    source, translation = (text.translate(_SAME_SIGNS).lower() for text in (source, translation))
    signs = collections.Counter(_SIGN.findall(source))
    if any(not _mentions(translation, sign) or _lacks_some(translation, sign, count) for sign, count in signs.items()):
        return True
    in_source = {sign for sign in _COMMON if _mentions(source, sign)}
    in_translation = {sign for sign in _COMMON if _mentions(translation, sign)} if in_source else set()
    return bool(in_source - in_translation and in_translation - in_source)


def _lacks_some(text: str, sign: str, count: int) -> bool:
    """Returns whether `text` puts `sign` before fewer than `count` amounts, as `5 or $10` does.

    One after the last amount may serve them all, as may a currency's name, and one before a range.
    """
    leading = re.findall(rf"(?<!\d)(?<!\d\s){re.escape(sign)}\s?[\d.,]+([-–]\d)?", text)
    return (
        bool(leading) and not any(leading) and text.count(sign) < count and not _mentions(text.replace(sign, ""), sign)
    )


def _mentions(text: str, sign: str) -> bool:
    return sign in text or (sign in _NAMES and bool(_pattern(sign).search(text)))


@functools.cache
def _pattern(sign: str) -> re.Pattern[str]:
    return re.compile(f"(?<![a-zа-я])(?:{_NAMES[sign]})")
