"""Blanks out comments, keeping every offset, so that patterns match code alone."""

import re

from gpudoctor.project.languages import Language

BOM = b"\xef\xbb\xbf"
_BLANK = bytes(byte if byte in b"\r\n" else ord(" ") for byte in range(256))

_DOUBLE = rb'"(?<!\\")(?:[^"\\\n]++|\\\r\n|\\.)*+"'
_SINGLE = rb"'(?<!\\')(?:[^'\\\n]++|\\\r\n|\\.)*+'"
_LONG_DOUBLE = rb'"(?:[^"\\]++|\\.)*+"'
_TRIPLE = rb'"""(?:[^"\\]++|\\.|"(?!""))*+(?:"""|\Z)' + rb"|'''(?:[^'\\]++|\\.|'(?!''))*+(?:'''|\Z)"
_HASH = rb"#[^\r\n]*+"
_HASH_AFTER_SPACE = rb"#(?<![^\s;]#)[^\r\n]*+"
_ANCHOR_OR_TAG = rb"[&!](?<=[ \t][&!])[\w!/.:-]++(?=\s)"

# For each language: the comment pattern, then strings and escapes that may contain a comment marker.
_SYNTAX: dict[Language, tuple[bytes, ...]] = {
    "python": (_HASH, _TRIPLE, _DOUBLE, _SINGLE),
    "toml": (_HASH, _TRIPLE, _DOUBLE, rb"'[^'\n]*+'"),
    "lock": (_HASH_AFTER_SPACE,),
    "requirements": (rb"#(?<!\S#)[^\r\n]*+",),
    "prototxt": (_HASH, _DOUBLE, _SINGLE),
    "cpp": (
        rb"//(?:[^\n\\]++|\\\r\n|\\.)*+|/\*.*?(?:\*/|\Z)",
        rb'"(?<=R")([^\s()\\]{0,16})\(.*?(?:\)\1"|\Z)',
        _DOUBLE,
        rb"'(?:[^'\\\n]|\\[^\n][^'\n]{0,8})'",
    ),
    "shell": (_HASH_AFTER_SPACE, rb"\\.", _DOUBLE, rb"'[^'\n]*+'"),
    "docker": (_HASH_AFTER_SPACE, _DOUBLE, rb"'[^'\n]*+'"),
    "yaml": (_HASH_AFTER_SPACE, _ANCHOR_OR_TAG, _DOUBLE, rb"'(?<!\w')[^'\n]*+'"),
    "make": (rb"#(?<![\\$]#)(?:[^\n\\]++|\\\r\n|\\.)*+",),
    "cmake": (rb"#\[(=*)\[.*?(?:\]\1\]|\Z)|" + _HASH, rb"\\.", _LONG_DOUBLE),
    "json": (rb"//[^\r\n]*+", _DOUBLE),
}
_TOKENS = {language: re.compile(b"|".join(parts), re.DOTALL) for language, parts in _SYNTAX.items()}


def blank(text: bytes) -> bytes:
    return text.translate(_BLANK)


def _is_docstring(token: re.Match[bytes]) -> bool:
    """A triple-quoted string that opens a statement."""
    if token[0][:3] not in (b'"""', b"'''"):
        return False
    before = token.string[max(token.start() - 200, 0) : token.start()].rstrip(b"rRuU").rstrip(b" \t")
    return before[-1:] in b"\r\n" and not before.rstrip().endswith((b"(", b",", b"\\", b"[", b"="))


def without_comments(content: bytes, language: Language) -> bytes:
    """`content` with spaces for comments, docstrings, YAML's anchors and tags, and a byte-order mark."""

    def replace(token: re.Match[bytes]) -> bytes:
        is_comment = token[0][0] in b"#/&!" or (language == "python" and _is_docstring(token))
        return blank(token[0]) if is_comment else token[0]

    if content.startswith(BOM):
        content = b"\r" * len(BOM) + content[len(BOM) :]  # White space that indents nothing.
    return _TOKENS[language].sub(replace, content)
