"""A simulated process, in which glibc's loader picks libraries. Nothing is run or mapped.

process = Process(python, os.environ)
load = process.dlopen("/site-packages/torch/lib/libtorch_global_deps.so", shared=True)
for library in load.libraries:
    print(library.name, library.path, library.via, library.problem)
"""

import copy
import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.binaries import ldcache
from gpudoctor.binaries.elf import Elf, read_elf
from gpudoctor.binaries.glibc import read_glibc, usual_loader
from gpudoctor.binaries.load import Library, Load, MissingVersion
from gpudoctor.binaries.reader import BinaryError, opened
from gpudoctor.binaries.search import Copy, Requester, Search, Via
from gpudoctor.core.path_lists import split_list
from gpudoctor.core.paths import resolved
from gpudoctor.facts.dependency import NOT_FOUND

__all__ = ["Library", "Load", "MissingVersion", "Process"]

PRELOAD_FILE = "/etc/ld.so.preload"


class _Mapped(Struct, eq=False):
    """A file in the process, with the libraries found for its DT_NEEDED entries."""

    requester: Requester
    source: Copy
    needs: "list[_Answer] | None" = None


_Answer = tuple[Library, _Mapped | None]


class Process:
    """A program as it starts in `environment`. Raises `BinaryError` if it is not an ELF file.

    Given a library instead, it stands for a plain program that needs it, as with ldd.
    """

    def __init__(
        self,
        executable: str | os.PathLike[str],
        environment: Mapping[str, str],
        *,
        cwd: str | None = None,
        cache: str = ldcache.PATH,
        preload_file: str = PRELOAD_FILE,
    ) -> None:
        self._options = (cwd, cache, preload_file)
        self.environment = dict(environment)
        folder = cwd or _current_folder()
        self.executable = os.path.join(folder, executable)
        self.elf = read_elf(self.executable)
        self.interpreter = self.elf.interpreter or usual_loader(self.elf.kind)
        real = resolved(self.executable) if self.elf.is_program else self.executable
        program = Requester(self.executable, self.elf, os.path.dirname(real))
        honoured = {} if _gains_privileges(self.executable) else environment
        glibc = read_glibc(self.interpreter, self.elf.kind)
        library_path = honoured.get("LD_LIBRARY_PATH", "")
        self._search = Search(glibc, ldcache.read_cache(cache), program, library_path, folder)
        self._mapped: dict[object, _Mapped] = {}
        self._global: tuple[Elf, ...] = ()
        self._history: tuple[tuple[str, str | None, bool], ...] = ()
        self.ignored_preloads: list[Library] = []
        """Those that cannot be loaded: the loader complains, and goes on without them."""
        self.startup = self._start(program, _preloads(honoured.get("LD_PRELOAD", ""), preload_file))

    def find(self, name: str, caller: Library | str | None = None) -> Library:
        """The file that a dlopen of `name` would pick now. It loads nothing, and reads none of its needs."""
        return self._request(name, self._caller(caller), dict(self._mapped), needed=False)[0]

    def dlopen(
        self, name: str | os.PathLike[str], caller: Library | str | None = None, *, shared: bool = False
    ) -> Load:
        """Loads `name`, a soname or a path; `libraries[0]` is its own answer. A failure loads nothing.

        `caller` is the library that calls dlopen, or its name or path; by default the program.
        `shared` is RTLD_GLOBAL.
        """
        name = os.fspath(name)
        self._history += ((name, caller.name if isinstance(caller, Library) else caller, shared),)
        mapped = dict(self._mapped)
        load = self._closure([self._request(name, self._caller(caller), mapped, needed=False)], mapped)
        if load.ok:
            self._mapped = mapped
            self._global = load.scope if shared else self._global
        return load

    def copy(self) -> "Process":
        """A process in the same state. Later loads in one do not affect the other."""
        return copy.copy(self)

    def with_environment(self, environment: Mapping[str, str], *, replay: bool = False) -> "Process":
        """The same program started in another environment; with `replay`, after the same dlopen calls."""
        cwd, cache, preload_file = self._options
        process = Process(self.executable, environment, cwd=cwd, cache=cache, preload_file=preload_file)
        if replay:
            for name, caller, shared in self._history:
                process.dlopen(name, caller, shared=shared)
        return process

    def _start(self, program: Requester, preloads: Iterable[tuple[str, Via]]) -> Load:
        main = _Mapped(program, Copy(program.path, Via("path"), program.elf))
        self._mapped.update(dict.fromkeys(filter(None, (program.path, program.elf.soname)), main))
        roots: list[_Answer] = []
        if self.interpreter and self.elf.needed:
            via = Via("interpreter")
            loader = self._request(self.interpreter, program, self._mapped, needed=False, via=via)
            roots += [loader] if self.elf.interpreter and loader[0].problem else []
        if not self.elf.tags:  # A static program has no loader to preload anything.
            preloads = ()
        for name, via in preloads:
            answer = self._request(name, program, self._mapped, needed=True, via=via)
            if answer[0].problem:
                self.ignored_preloads.append(answer[0])
            else:
                roots.append(answer)
        load = self._closure(roots, self._mapped, main)
        self._global = load.scope
        return load

    def _caller(self, caller: Library | str | None) -> Requester:
        key = caller.path if isinstance(caller, Library) else caller
        if key in self._mapped:
            return self._mapped[key].requester
        if key and "/" in key and (found := self._search.examine(key, Via("path"))) and found.elf:
            if found.identity in self._mapped:
                return self._mapped[found.identity].requester
            return Requester(key, found.elf, os.path.dirname(key))
        return self._search.program

    def _request(
        self,
        name: str,
        requester: Requester,
        mapped: dict[object, _Mapped],
        *,
        needed: bool,
        via: Via | None = None,
    ) -> _Answer:
        """Answers one request, and adds a newly found file to `mapped` under each of its names."""
        search = self._search

        def copies() -> Iterator[Copy]:
            yield from search.copies(name, requester)
            yield from search.other_cached(name)

        key = search.expand(name, requester) if "/" in name else name
        needed_by = requester.path if needed and not via else None
        known = mapped.get(key)
        if known is None:
            found = next((each for each in search.copies(name, requester) if each.ends_search), None)
            if found is None:
                return Library(name, None, via, needed_by, NOT_FOUND, None, _copies=copies), None
            via = via or found.via
            if found.fatal or found.elf is None:
                broken = Library(name, found.path, via, needed_by, found.problem, elf=None)
                return replace(broken, _identity=found.identity, _copies=copies), None
            known = mapped.get(found.identity)
            if known is None:
                parent = requester if needed else None
                asker = Requester(found.path, found.elf, os.path.dirname(found.path), parent)
                known = _Mapped(asker, found._replace(via=via))
                for alias in filter(None, (found.identity, found.path, found.elf.soname)):
                    mapped.setdefault(alias, known)
            mapped[key] = known
        source = known.source
        earlier = bool(self._global) and self._mapped.get(source.path) is known
        return Library(
            name, source.path, source.via, needed_by, None, source.elf, earlier, source.identity, copies
        ), known

    def _closure(
        self, roots: list[_Answer], mapped: dict[object, _Mapped], main: _Mapped | None = None
    ) -> Load:
        libraries: dict[tuple[str, str | None], Library] = {}
        queue = deque([main] if main else [])
        seen = dict.fromkeys(queue)
        missing: list[MissingVersion] = []

        def take(answers: Iterable[_Answer]) -> None:
            for library, file in answers:
                libraries.setdefault((library.name, library.path), library)
                if file and file not in seen:
                    seen[file] = None
                    queue.append(file)

        take(roots)
        while queue:
            file = queue.popleft()
            if file.needs is None:
                asker = file.requester
                file.needs = [self._request(name, asker, mapped, needed=True) for name in asker.elf.needed]
                missing += _missing_versions(asker, file.needs)
                take(file.needs)
            else:
                take((replace(lib, already_loaded=not lib.problem), each) for lib, each in file.needs)
        scope = dict.fromkeys((*self._global, *(file.requester.elf for file in seen)))
        return Load(tuple(libraries.values()), tuple(missing), tuple(scope))


def _missing_versions(asker: Requester, needs: list[_Answer]) -> Iterator[MissingVersion]:
    by_name = {library.name: library for library, _ in needs}
    for need in asker.elf.version_needs.values():
        library = by_name.get(need.file)
        if library and library.path and library.elf and not need.weak:
            defined = library.elf.version_definitions.values()
            if defined and need.version not in defined:  # With none at all, the loader only warns.
                yield MissingVersion(need.version, need.file, library.path, asker.path)


def _preloads(variable: str, file: str) -> Iterator[tuple[str, Via]]:
    for index, name in enumerate(split_list("LD_PRELOAD", variable)):
        yield name, Via("LD_PRELOAD", name, index)
    try:
        with opened(file) as reader:
            text = os.fsdecode(reader.read(0, reader.size))
    except BinaryError:
        return
    for index, name in enumerate(re.findall("[^ \t\n:\0]+", re.sub("#.*", "", text))):
        yield name, Via("ld.so.preload", name, index)


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # It was deleted.
        return "."


def _gains_privileges(executable: str) -> bool:
    """The loader ignores its variables in a set-user-ID or set-group-ID program of someone else's."""
    status = os.stat(executable)
    return bool(
        (status.st_mode & stat.S_ISUID and status.st_uid != os.getuid())
        or (status.st_mode & stat.S_ISGID and status.st_gid != os.getgid())
    )
