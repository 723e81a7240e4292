"""A translator that needs no model."""

import types

from nmt_jax.inference.request import Translation


class FakeTranslator:
    """Copies each text, after its `name` if it has one. It calls `meanwhile` before it translates."""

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
