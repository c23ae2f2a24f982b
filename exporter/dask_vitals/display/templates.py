"""Renders the HTML templates in this folder. Everything in them is escaped."""

from __future__ import annotations

import re
from typing import Any

from jinja2 import Environment, PackageLoader
from markupsafe import Markup, escape

from dask_vitals.common import text
from dask_vitals.display import jobs


def _with_code(sentence: str) -> Markup:
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def render(name: str, **values: Any) -> str:
    environment = Environment(loader=PackageLoader("dask_vitals.display", "."), autoescape=True, trim_blocks=True)
    environment.filters.update(
        with_code=_with_code,
        size=text.size,
        span=text.span,
        clock=text.clock,
        printable=text.printable,
        count=text.count,
    )
    environment.globals["jobs"] = jobs
    return environment.get_template(name).render(**values)
