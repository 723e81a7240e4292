"""Renders a model's chat template, which is its publisher's code, in Jinja's sandbox."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.sandbox

from nmt_jax.vocab.prompts import ChatTemplateError

_MAX_CHARACTERS = 100_000
_DATE = datetime.date(2024, 7, 26)  # Some templates state the day. A fixed one keeps translations the same.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")  # It only marks the answer, for trainers.


class _Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    """Also refuses the products and powers by which a short template could fill the memory."""

    intercepted_binops = frozenset({"*", "**"})

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        left_size, right_size = (abs(each) if isinstance(each, int | float) else len(each) for each in (left, right))
        if operator == "**" or left_size * right_size > _MAX_CHARACTERS:
            _refuse(f"it uses {operator} on large values")
        return super().call_binop(context, operator, left, right)


def render(
    template: str,
    messages: Sequence[Mapping[str, Any]],
    special_tokens: Mapping[str, str],
    *,
    add_generation_prompt: bool,
) -> str:
    """Returns a conversation as the model reads it. `add_generation_prompt` ends it where the model is to write."""
    variables = {
        "add_generation_prompt": add_generation_prompt,
        "enable_thinking": False,
        "tools": None,
        "documents": None,
    }
    text = ""
    try:
        for part in _compile(template).generate(messages=messages, **special_tokens, **variables):
            text += part
            if len(text) > _MAX_CHARACTERS:
                _refuse(f"it writes more than {_MAX_CHARACTERS:,} characters")
    except (jinja2.TemplateError, ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ChatTemplateError(f"{error!s:.200}") from None
    return text


@functools.lru_cache(8)
def _compile(template: str) -> jinja2.Template:
    """Compiles with the settings and the helpers that `transformers` gives templates."""
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    environment.globals.update(raise_exception=_refuse, strftime_now=_DATE.strftime)
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return environment.from_string(_GENERATION_TAG.sub(r"\1\2with\3", template))


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
