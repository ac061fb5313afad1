"""The page at `/`: one document, which holds no data until its script asks for some."""

import base64
import hashlib
from importlib.resources import files


def page() -> tuple[str, dict[str, str]]:
    """The document, and headers that let nothing run in it but its own script and style."""
    html, style, *scripts = (
        files("asrep.server").joinpath("static", name).read_text("utf-8")
        for name in ("page.html", "page.css", "connection.js", "lists.js", "rules.js", "page.js")
    )
    script = "\n".join(['"use strict";', *scripts])
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("<script></script>", f"<script>{script}</script>")
    return html, {"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"}


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
