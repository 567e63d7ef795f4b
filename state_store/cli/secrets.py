"""Keeping passwords and tokens out of what is printed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

TOKEN_VARIABLE = "STATE_STORE_AUTH_TOKEN"

_SCHEME = re.compile(r"^[^:]*:/+")
_PASSWORD = re.compile(r"(:)(.+)(@)", re.DOTALL)
_PARAMETER = re.compile(r"((?:token|password|secret|signature)=)([^&]+)()", re.IGNORECASE)


def hide(text: str, arguments: Iterable[str]) -> str:
    """The text without the secrets of any argument that looks like a URL, even a mistyped one."""
    for argument in arguments:
        rest = _SCHEME.sub("", argument)
        for before, secret, after in _PASSWORD.findall(rest) + _PARAMETER.findall(rest):
            # A message may show the secret as it was typed, in quotes, or as part of a path.
            for form in (secret, repr(secret)[1:-1], re.sub("/+", "/", secret)):
                text = text.replace(before + form + after, f"{before}***{after}")
    token = os.environ.get(TOKEN_VARIABLE)
    return text.replace(token, "***") if token else text
