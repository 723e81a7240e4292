import functools  # TEMPORARY
import itertools

from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.pipeline import Pipeline, TranslateOptions
from nmt_jax.inference.request import Translation, requests_from  # noqa: F401
from nmt_jax.inference.translator import Translator


class _Steered(SearchOptions):
    explains = True


def _steered(self, unknown, size, explains=False):
    return (_Steered if explains else SearchOptions)(**{**vars(self), "unknown": unknown, "no_repeat_ngram": size or 0})


SearchOptions.steered = _steered


class Engine:
    def __init__(self, model):
        if not isinstance(t := model, Translator):
            t = Translator.__new__(Translator)
            t._model, t._pipeline, t._pipeline_for = model, Pipeline(model), functools.cache(t._make_pipeline)
        self.t, self.config, self.vocab, self.step, self.can_explain = t, t.config, t.tokenizer, t.step, t.can_align
        self.perplexities = t.perplexities

    def translate(self, windows, decoding, as_is, notices=None):
        options = TranslateOptions(decoding, as_is, self.config.decode.as_is, hasattr(decoding, "explains"))
        n = itertools.count(1)
        batches = ([next(requests_from([line], start=next(n))) for line in window] for window in windows)
        for results in self.t.stream_batches(batches, options, *([notices._name] if notices else [])):
            yield [(request.text, translations) for request, translations in results]
