"""An HTTP server for translation models, which speaks the APIs of LibreTranslate, DeepL and OPUS-CAT.

A request passes `guard`, is read by the routes of its API, and runs the usual pipeline in a thread of its own
(`service`). Only the calls of the backend meet, in `batching`.
"""

from nmt_jax.server.run import serve

__all__ = ["serve"]
