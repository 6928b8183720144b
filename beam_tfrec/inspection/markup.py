"""Pieces of HTML, in which everything from the data is escaped."""

import base64
import html
import io
from collections.abc import Iterable, Sequence

from PIL.Image import Image


def text(value: object) -> str:
    return html.escape(str(value))


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """An HTML table. One that is too wide scrolls by itself, and not the page with it."""

    def row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f'<div class="wide"><table>{row("th", head)}{body}</table></div>'


def figure(picture: Image | None, caption: str, key: str, detail: str = "") -> str:
    image = ""
    if picture:
        picture.save(encoded := io.BytesIO(), "JPEG", quality=88, subsampling=0)
        source = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
        image = f'<img src="{source}" alt="{text(key)}">'
    return (
        f'<figure title="{text(key)}">{image}<figcaption><span>{text(caption)}</span>'
        f"<small>{text(key).replace('/', '/<wbr>')}</small>"
        f"<small>{text(detail)}</small></figcaption></figure>"
    )
