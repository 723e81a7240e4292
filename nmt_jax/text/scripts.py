"""Which writing systems put no spaces between words.

Each string is the inside of a character class of the `regex` library, for use as in `rf"[{UNSPACED}]"`.
"""

import regex

HAN = r"\p{Han}"
HIRAGANA = r"\p{Hiragana}"
KANA = rf"{HIRAGANA}\p{{Katakana}}"
CHINESE_JAPANESE = HAN + KANA  # These have no spaces between sentences either.
CJK_PUNCTUATION = r"\u3000-\u303f\uff00-\uffef"  # With the full-width forms. These carry their own spacing.
SOUTHEAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"  # A space ends a phrase or a sentence.
UNSPACED_BESIDES_HAN = rf"{KANA}{SOUTHEAST_ASIAN}\p{{Yi}}"
UNSPACED = HAN + UNSPACED_BESIDES_HAN
LONG_VOWEL_MARK = "ー"  # Part of Japanese words, though Unicode gives it to no one script.

UNSPACED_CHARACTER = regex.compile(f"[{UNSPACED}]")
