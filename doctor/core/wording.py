"""Small pieces of English, and of text made safe to show, that many messages share."""

from collections.abc import Iterable, Sequence


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def upper_first(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def lower_first(text: str) -> str:
    return text[:1].lower() + text[1:]


def listed(items: Iterable[object]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    words = [str(item) for item in items]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def some_of(names: Sequence[str], most: int = 5) -> str:
    """As `listed`, but a long list ends in `and 7 more`."""
    more = len(names) - most
    return listed([*names[:most], f"{more} more"] if more > 1 else names)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of an error message that offers the nearest known name, if one is near."""
    import difflib

    close = difflib.get_close_matches(name, sorted(known), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def printable(text: str) -> str:
    """`text` on one line, with control characters and undecodable bytes written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
