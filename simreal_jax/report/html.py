"""What every page is made of. A page is self-contained, and its parts are also saved as files."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from simreal_jax.report.drawing import Picture
from simreal_jax.report.table import Table

Item = Table | Picture | str  # a string is a paragraph


class Finding(NamedTuple):
    """A claim and its evidence. A warning marks a poor result, or a score that may mislead."""

    claim: str
    evidence: str = ""
    is_warning: bool = False


def rendered(template: str, **content: Any) -> bytes:
    """The page. Every text in it is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template(template).render(**content).encode(errors="replace")


def files_of(items: Sequence[Item], prefix: str = "") -> dict[str, bytes]:
    """The tables and figures, by their paths in the page's folder."""
    files = {}
    for item in items:
        if isinstance(item, Table):
            for suffix, text in (("csv", item.csv()), ("tex", item.latex())):
                files[f"tables/{prefix}{item.name}.{suffix}"] = text.encode(errors="replace")
        elif isinstance(item, Picture):
            files |= {f"figures/{prefix}{item.name}.{s}": b for s, b in item.files.items()}
    return files
