"""Serves the docs, so that a runbook link opens without the internet."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from dask_vitals.common.assets import asset

_VERBATIM = {".png": "image/png", ".yaml": "text/plain; charset=utf-8"}
_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>{{ title }}</title>
<style>
  :root { color-scheme: light dark }
  body { font: 16px/1.55 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
  pre { background: #8882; padding: .8rem; overflow: auto }
  table { border-collapse: collapse }
  td, th { border: 1px solid #8886; padding: .3rem .6rem }
  img { max-width: 100% }
</style>
{{ body | safe }}"""


@cache
def _files() -> dict[str, Path]:
    """Requests are looked up here, never joined to a path."""
    root = asset("docs")
    files = [path for path in root.rglob("*") if path.suffix in (".md", *_VERBATIM)]
    return {path.relative_to(root).as_posix().removesuffix(".md"): path for path in files}


def _with_anchor(heading: re.Match[str]) -> str:
    anchor = re.sub(r"<.*?>|[^\w -]", "", heading[2]).lower().replace(" ", "-")
    return f'<{heading[1]} id="{anchor}">{heading[2]}</{heading[1]}>'


def page(name: str) -> tuple[bytes, str] | None:
    """The body and content type of a page such as ``runbooks/DaskSchedulerDied``; "" is the index."""
    if not _files():  # Code that a client sent comes without them.
        return None
    from jinja2 import Template
    from markdown_it import MarkdownIt

    path = _files().get(name.removesuffix(".md"))
    if path is not None and path.suffix in _VERBATIM:
        return path.read_bytes(), _VERBATIM[path.suffix]
    if path is not None:
        text = path.read_text(encoding="utf-8").replace("<!-- generated -->", "")
    elif not name:
        text = "# dask-vitals\n\n" + "\n".join(f"- [{n}]({n})" for n in sorted(_files()) if "." not in n)
    else:
        return None
    body = re.sub(r"<(h[23])>(.*?)</\1>", _with_anchor, MarkdownIt("js-default").render(text))
    document = Template(_PAGE, autoescape=True).render(title=text.partition("\n")[0].lstrip("# "), body=body)
    return document.encode(), "text/html; charset=utf-8"
