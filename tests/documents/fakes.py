"""Translators that need no model."""

import re
import types

from nmt_jax.documents import formats
from nmt_jax.inference.request import Translation


class FakeTranslator:
    """Copies each text, after its `name` if it has one. It calls `meanwhile` before it translates."""

    memory = None

    def __init__(self, name="", language="de", meanwhile=lambda: None):
        self.name, self.meanwhile, self.seen = name, meanwhile, []
        self.config = types.SimpleNamespace(data=types.SimpleNamespace(target_lang=language))

    def options(self):
        return None

    def stream(self, requests, options, name):
        self.meanwhile()
        for request in requests:
            self.seen.append(request.text)
            yield request, [Translation(f"{self.name} {request.text}" if self.name else request.text, 0.0)]


def capitalise(text):
    """Stands for a translation: it changes every word, and no tag, placeholder or address."""
    return re.sub(r"(<[^<>]+>|\{[^{}]+\}|%\S+|https?://\S+)|.", lambda match: match[1] or match[0].upper(), text)


def parse(key, text):
    return formats.DOCUMENT_FORMATS[key].document_class(f"a.{key}", text if isinstance(text, bytes) else text.encode())


def texts(key, text):
    return [segment.text for segment in parse(key, text).segments]


def filled(key, text, translate=capitalise, language="de"):
    """Returns a document with each segment translated by a function, or replaced by the next of a list."""
    document = parse(key, text)
    results = translate if isinstance(translate, list) else [translate(segment.text) for segment in document.segments]
    content = document.fill([Translation(result, 0.0) for result in results], language).content
    return content if isinstance(text, bytes) else content.decode()
