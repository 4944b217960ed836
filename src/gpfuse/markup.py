"""Facts as a table for a notebook."""

from collections.abc import Iterable
from html import escape

_LEFT = 'style="text-align: left"'


def html_table(facts: Iterable[tuple[str, str]], caption: str = "") -> str:
    rows = "".join(f"<tr><th {_LEFT}>{escape(key)}</th><td {_LEFT}>{escape(text)}</td></tr>" for key, text in facts)
    heading = f"<caption {_LEFT}>{escape(caption)}</caption>" if caption else ""
    # The classes keep a notebook from typesetting what lies between dollar signs.
    return f'<table class="tex2jax_ignore mathjax_ignore">{heading}{rows}</table>'
