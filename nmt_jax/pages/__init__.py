"""Pages of HTML. Each is one file with no script, which needs no network, and in which users' text stays text."""

import functools
from typing import Any

from nmt_jax.pages import charts

__all__ = ["charts", "render"]


def render(template: str, **values: Any) -> bytes:
    """Returns the page that `templates/TEMPLATE.html` makes of `values`."""
    return _environment().get_template(f"{template}.html").render(**values).encode(errors="replace")


@functools.cache
def _environment() -> Any:
    import jinja2

    loader = jinja2.PackageLoader(__name__, "templates")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
