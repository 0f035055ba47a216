"""Chooses among the edits that findings offer, and works out each file's new content. Writes nothing."""

import bisect
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Literal

from msgspec import Struct

from gpudoctor.core.errors import InputError
from gpudoctor.core.files import read_limited
from gpudoctor.core.findings import Edit, Finding, Fix
from gpudoctor.core.units import MIB
from gpudoctor.core.wording import printable

SIZE_LIMIT = 64 * MIB
_NEVER_EDITED = {"..", ".git", ".gpudoctor"}

Verdict = Literal["taken", "needs-unsafe", "overlaps"]


class Hunk(Struct, frozen=True, order=True):
    """At byte `offset` of the content before, `old` becomes `new`."""

    offset: int
    old: bytes
    new: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.old)


class Change(Struct, frozen=True):
    """What happens to one file. `before` and `after` are SHA-256 digests; hunks are in order."""

    path: str
    before: str
    after: str
    hunks: tuple[Hunk, ...]

    def applied_to(self, content: bytes) -> bytes:
        parts, done = [], 0
        for hunk in self.hunks:
            parts += [content[done : hunk.offset], hunk.new]
            done = hunk.end
        return b"".join([*parts, content[done:]])

    def reversed(self) -> "Change":
        hunks, shift = [], 0
        for hunk in self.hunks:
            hunks.append(Hunk(hunk.offset + shift, hunk.new, hunk.old))
            shift += len(hunk.new) - len(hunk.old)
        return Change(self.path, self.after, self.before, tuple(hunks))


class Choice(Struct, frozen=True):
    finding: Finding
    fix: Fix
    verdict: Verdict


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_inside(path: str) -> bool:
    """Whether `path` is the normalised relative path of a file that we may edit."""
    parsed = PurePosixPath(path)
    plain = str(parsed) == path and bool(parsed.parts) and not Path(path).anchor and "\0" not in path
    return plain and _NEVER_EDITED.isdisjoint(Path(path).parts)


def is_reachable(root: Path, path: str) -> bool:
    """Whether `path` has no symbolic link in it. `root` must already be resolved."""
    return os.path.realpath(root / path) == str(root / path)


def _locate(root: Path, path: str) -> Path:
    if not is_inside(path):
        raise InputError(f"{printable(path)} is not a file of the project in {root}, so it is not edited")
    if not is_reachable(root, path):
        raise InputError(f"{printable(path)} is reached through a link, so it is not edited")
    return root / path


def _content_of(root: Path, path: str) -> bytes | None:
    file = _locate(root, path)
    try:
        regular = stat.S_ISREG(file.lstat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    return read_limited(file, SIZE_LIMIT) if regular else None


def digest_of(root: Path, path: str) -> str | None:
    """None if there is no regular file there."""
    content = _content_of(root, path)
    return None if content is None else digest(content)


def unchanged_content(root: Path, path: str, sha256: str) -> bytes:
    content = _content_of(root, path)
    if content is None or digest(content) != sha256:
        raise InputError(f"{printable(path)} has changed since it was read; run the command again")
    return content


def _span(edit: Edit) -> tuple[int, int]:
    return edit.start, edit.end


def _claim(taken: dict[str, list[Edit]], edits: Iterable[Edit]) -> bool:
    """Adds all of `edits` to the sorted lists in `taken`, or none if one would overlap another."""
    added: list[Edit] = []
    for edit in edits:
        others = taken[edit.path]
        at = bisect.bisect_left(others, _span(edit), key=_span)
        near = others[max(0, at - 1) : at + 1]
        if edit in near:
            continue
        if any(edit.start < other.end and other.start < edit.end for other in near):
            for each in added:
                taken[each.path].remove(each)
            return False
        others.insert(at, edit)
        added.append(edit)
    return True


def choose(findings: Iterable[Finding], unsafe: bool) -> list[Choice]:
    """Each finding's best edits. A fix is taken whole, or not at all if it overlaps an earlier one."""
    choices = []
    taken: dict[str, list[Edit]] = defaultdict(list)
    for finding in findings:
        offered = [fix for fix in finding.fixes if fix.edits and fix.grade != "manual"]
        if fix := next((fix for fix in offered if unsafe or fix.grade == "safe"), None):
            choices.append(Choice(finding, fix, "taken" if _claim(taken, fix.edits) else "overlaps"))
        elif offered:
            choices.append(Choice(finding, offered[0], "needs-unsafe"))
    return choices


def _change(root: Path, path: str, edits: Sequence[Edit]) -> Change:
    for sha256 in {edit.sha256 for edit in edits}:
        content = unchanged_content(root, path, sha256)
    if not all(0 <= edit.start <= edit.end <= len(content) for edit in edits):
        raise InputError(f"a fix names bytes that {printable(path)} does not have")
    ordered = sorted(edits, key=_span)
    hunks = (Hunk(edit.start, content[edit.start : edit.end], edit.replacement) for edit in ordered)
    draft = Change(path, edits[0].sha256, "", tuple(hunk for hunk in hunks if hunk.old != hunk.new))
    return Change(path, draft.before, digest(draft.applied_to(content)), draft.hunks)


def changes_of(root: Path, fixes: Iterable[Fix]) -> list[Change]:
    """What these fixes, which do not overlap, do to each file. An edit that repeats is made once."""
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for edit in dict.fromkeys(edit for fix in fixes for edit in fix.edits):
        by_path[edit.path].append(edit)
    changes = (_change(root, path, by_path[path]) for path in sorted(by_path))
    return [change for change in changes if change.before != change.after]
