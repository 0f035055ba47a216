"""Undoes the escapes of output that was stored as JSON (Docker's logs, notebooks) or printed as a repr.

An escaped line break becomes a CR, which separates two messages without changing the line numbers.
"""

import re

_JSON_LINES = re.compile(r'(?:\n[ \t]*+(?:\[?\{ ?)?"[^\n]*+(?<=["\]},\r ]))++')
_RECORD_START = re.compile(r'\n(?:\{"log": ?"| *+")')
_RECORD_END = re.compile(r'","stream":"std[^\n]*+')
_CODE_POINT = re.compile(r"\\u([0-9a-fA-F]{4})")
_BACKSLASH = "\0"
"""Stands for an escaped backslash until the other escapes are read."""
_JSON_ESCAPES = {
    "\\\\": _BACKSLASH, '\\n",': "\r", "\\n": "\r", "\\u001b": "\x1b", "\\r": "\r", '\\"': '"', "\\t": " ",
    "\\/": "/", "\\b": "", "\\f": " ",
}  # fmt: skip
_REPR_ESCAPES = {"\\x1b[": "\x1b[", "\\u001b[": "\x1b[", "\\033[": "\x1b[", "\\r\\n ": "\r ", "\\n ": "\r "}
"""Escapes that are decoded everywhere, not only in JSON."""


def _replace(text: str, escapes: dict[str, str]) -> str:
    for escape, meaning in escapes.items():
        if "\\" in text:
            text = text.replace(escape, meaning)
    return text


def _character(code: re.Match[str]) -> str:
    return chr(int(code[1], 16)).replace("\n", "\r").replace("\\", _BACKSLASH)


def _from_json(lines: re.Match[str]) -> str:
    text = _RECORD_END.sub("", _RECORD_START.sub("\n", lines[0]))
    text = _CODE_POINT.sub(_character, _replace(text, _JSON_ESCAPES))
    # A backslash that escapes nothing marks a Windows path in quotes, and not JSON.
    return lines[0] if "\\" in text else text.replace(_BACKSLASH, "\\")


def unescape(block: str) -> str:
    if "\\" not in block:
        return block
    return _replace(_JSON_LINES.sub(_from_json, "\n" + block)[1:], _REPR_ESCAPES)
