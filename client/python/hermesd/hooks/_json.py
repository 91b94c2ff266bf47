"""JSON that the daemon accepts, from values that only Python's own parser would."""

from __future__ import annotations


def strict_json(value: object) -> str:
    """NaN and the infinities become null, and half a surrogate pair (from `argv`, say) a question mark."""
    import json

    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(finite, ensure_ascii=False).encode("utf-8", "replace").decode()
