"""Finds the entries in a file of targets that is YAML, JSON or a table, whose keys and headings are no host names."""

from __future__ import annotations

import csv
import re
from typing import Any

import yaml

from dask_vitals.common.host import addresses
from dask_vitals.model import VitalsError

_KEY_OR_JSON = re.compile(r"""^[\s-]*["']?[\w -]+["']?:(\s|$)|\A\s*(\{|\[\s*["{\]])""", re.MULTILINE)
_HOST_WORDS = r"(exporter|scheduler)?[ _-]?(host([ _-]?name)?|node|address|ip|target|url|server|machine|exporter)(e?s)?"
_OTHER_WORDS = r"port|name|cluster|team|owner|comment|notes?|description"
_HOW = "List one host or host:port on each line."


def entries_in(text: str, source: str) -> str:
    """As a plain list. Raises VitalsError if it is none of the forms that are understood."""
    if "-----BEGIN " in text:  # A certificate or a key.
        return ""
    lines = [line for line in text.splitlines() if line.strip(" \t,;\"'\ufeff") and not line.lstrip().startswith("#")]
    if _KEY_OR_JSON.search("\n".join(re.sub(r"\s#.*", "", line) for line in lines)):
        try:
            return "\n".join(_of_a_document(yaml.load(text.replace("\t", "  "), yaml.BaseLoader), source))
        except yaml.YAMLError:
            raise VitalsError(f"Skipping {source}, which has keys but is not valid YAML. {_HOW}") from None
    for number, line in enumerate(lines):  # A title may stand above the headings.
        delimiter = next((mark for mark in ",;\t|" if mark in line), " ")
        headings, *rows = (
            [cell.strip() for cell in row]
            for row in csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
        )
        if _are_headings([heading.lower() for heading in headings if heading], delimiter, has_rows=bool(rows)):
            return "\n".join(_of_a_table([heading.lower() for heading in headings], rows, source))
        if number == 3:
            break
    return text


def _are_headings(cells: list[str], delimiter: str, has_rows: bool) -> bool:
    """A machine may well be called "server", so one word alone counts only above other lines."""
    known = [cell for cell in cells if re.fullmatch(f"{_HOST_WORDS}|{_OTHER_WORDS}", cell)]
    if len(cells) == 1:
        return bool(known) and has_rows and cells[0] not in ("server", "exporter")
    is_a_row_of_words = delimiter != " " and has_rows and not re.search(r"[\d.:]", "".join(cells))
    return len(known) >= 2 or (bool(known) and is_a_row_of_words)


def _of_a_table(headings: list[str], rows: list[list[str]], source: str) -> list[str]:
    hosts = [heading for heading in headings if re.fullmatch(_HOST_WORDS, heading)]
    if not hosts:
        raise VitalsError(f"Skipping {source}, which is a table without a column of hosts. Call that column host.")
    cells = [dict(zip(headings, row, strict=False)) for row in rows if row != [""]]
    return [_entry(row.get(hosts[0], ""), row.get("port", "")) for row in cells]


def _entry(host: str, port: str) -> str:
    if not (host and port):
        return host
    return addresses.join(host.strip("[]"), port) if host.count(":") > 1 else f"{host}:{port}"


def _of_a_document(node: Any, source: str) -> list[str]:
    """Lists of entries, at the top or under a key such as ``targets``. That takes in Prometheus's own file_sd."""
    if isinstance(node, str):
        return [node]
    if isinstance(node, list):
        return [entry for item in node for entry in _of_a_document(item, source)]
    fields = {str(key).lower(): value for key, value in node.items()} if isinstance(node, dict) else {}
    if fields.get("type") == "Scheduler":  # A scheduler file, which is here for VITALS_SCHEDULERS.
        return []
    key = next((key for key in fields if re.fullmatch(f"{_HOST_WORDS}|static_configs", key)), None)
    if key is None:
        raise VitalsError(f"Skipping {source}, which has keys, but none such as targets or hosts. {_HOW}")
    port = fields.get("port")
    return [_entry(host, port if isinstance(port, str) else "") for host in _of_a_document(fields[key], source)]
