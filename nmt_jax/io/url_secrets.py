"""Keeps the passwords and tokens of URLs out of configs, prepared data, logs and messages.

A URL is given a public name, with `HIDDEN` for each secret, as soon as it enters the program. Only that name is passed
on, and only this process's memory leads from it back to the URL.
"""

import itertools
import re
import threading

from nmt_jax.errors import UserError

# In a CORPUS, a comma ends a name and # starts a member. But a comma or a space in a password, or before a further
# parameter, belongs to the URL.
_URL = re.compile(
    r"""https?:// (?: [^\s/?\#@]*+ @ )? [^\s,\#]++
    (?: (?: [, ] (?!https?://) [^\s,\#&]*+ ){1,8} &[\w-]++= [^\s,\#]*+ )*+""",
    re.IGNORECASE | re.VERBOSE,
)
_CREDENTIALS = re.compile(r"(?<=://)[^/?]*(?=@)")
_HIDDEN = re.compile(r"(?<=[/=?&])HIDDEN\d*+\b")
# Parameters that choose a file or its form. Any other may be a secret, for servers have no common name for those.
_PUBLIC_PARAMETERS = {
    *("alt", "dl", "download", "export", "f", "file", "filename", "format", "gid", "inline", "lang", "language"),
    *("name", "output", "path", "raw", "ref", "ref_type", "revision", "sheet", "single", "split", "version"),
}
_urls: dict[str, str] = {}  # By public name.
_lock = threading.Lock()


def redact(text: str) -> str:
    """Replaces each URL in `text` by its public name. Applying it twice changes nothing more."""
    return _URL.sub(lambda match: _public_name(match[0]), text)


def has_hidden_part(name: str) -> bool:
    """Whether a secret has been taken out of a URL in `name`."""
    return any(map(_HIDDEN.search, _URL.findall(name)))


def revealed(name: str) -> str:
    """Returns the whole URL whose public name is `name`."""
    if name not in _urls and _HIDDEN.search(name):
        raise UserError(f"{name} was stored without its password or token. Give the whole address again.")
    return _urls.get(name, name)


def _public_name(url: str) -> str:
    if _HIDDEN.search(url) or _mask_secrets(url, "HIDDEN") == url:
        return url
    with _lock:
        names = (_mask_secrets(url, f"HIDDEN{number if number > 1 else ''}") for number in itertools.count(1))
        return next(name for name in names if _urls.setdefault(name, url) == url)


def _mask_secrets(url: str, mask: str) -> str:
    address, mark, query = url.partition("?")
    parameters = []
    for parameter in query.split("&"):
        key, equals, value = parameter.partition("=")
        if not parameter or key.lower() in _PUBLIC_PARAMETERS:
            parameters.append(parameter)
        else:
            parameters.append(f"{key}{equals}{mask}" if value.strip("=") else mask)
    return _CREDENTIALS.sub(mask, address, count=1) + mark + "&".join(parameters)
