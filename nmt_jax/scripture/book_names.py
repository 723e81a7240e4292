"""The books of the Bible, as people name them."""

import re

from machine.scripture import ALL_BOOK_IDS, book_id_to_number

from nmt_jax.errors import UserError, suggest

_ENGLISH = """
Genesis, Exodus, Leviticus, Numbers, Deuteronomy, Joshua, Judges, Ruth, 1 Samuel, 2 Samuel, 1 Kings, 2 Kings,
1 Chronicles, 2 Chronicles, Ezra, Nehemiah, Esther, Job, Psalms, Proverbs, Ecclesiastes, Song of Songs, Isaiah,
Jeremiah, Lamentations, Ezekiel, Daniel, Hosea, Joel, Amos, Obadiah, Jonah, Micah, Nahum, Habakkuk, Zephaniah, Haggai,
Zechariah, Malachi, Matthew, Mark, Luke, John, Acts, Romans, 1 Corinthians, 2 Corinthians, Galatians, Ephesians,
Philippians, Colossians, 1 Thessalonians, 2 Thessalonians, 1 Timothy, 2 Timothy, Titus, Philemon, Hebrews, James,
1 Peter, 2 Peter, 1 John, 2 John, 3 John, Jude, Revelation
"""
_NAMES = dict(zip(ALL_BOOK_IDS, map(str.strip, _ENGLISH.split(",")), strict=False))
_CODES = {name.replace(" ", "").upper(): code for code, name in _NAMES.items()}
_CODES |= {"PSALM": "PSA", "SONGOFSOLOMON": "SNG"}
TESTAMENTS = {"OT": ALL_BOOK_IDS[:39], "NT": ALL_BOOK_IDS[39:66]}


def book_code(name: str) -> str:
    """Returns USFM's code for a code in any letter case, or for an English name. Raises UserError for any other."""
    key = re.sub(r"[\s.]", "", name).upper()
    if book_id_to_number(key):
        return key
    if key in _CODES:
        return _CODES[key]
    begun = [title(code) for full, code in _CODES.items() if key and full.startswith(key)]
    hint = f" Did you mean {' or '.join(dict.fromkeys(begun))}?" if begun else suggest(name.title(), _NAMES.values())
    raise UserError(f"{name!r:.60} is no book.{hint} Use Paratext's codes, such as GEN or 1JN, or English names.")


def title(code: str) -> str:
    """Returns `JON (Jonah)`, or a code that has no name here as it is."""
    return f"{code} ({_NAMES[code]})" if code in _NAMES else code
