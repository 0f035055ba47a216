"""What the installed headers still have. Without them, as for another machine, the rows' versions decide."""

import re
from collections.abc import Sequence

from gpudoctor.core.settings import Settings
from gpudoctor.core.units import Version
from gpudoctor.data.rewrites import Rewrite
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.ports import Standards
from gpudoctor.facts.project_build import ProjectBuild
from gpudoctor.project.comments import without_comments
from gpudoctor.system.text_files import read
from gpudoctor.toolchain.dev_files import find_header

_FIRST_FOR_VOLTA = (9, 0)
_USUAL_ARCH = 75
# From the headers of each release.
_TORCH_STANDARDS: dict[Version, int] = {(2, 14): 20, (2, 1): 17, (1, 5): 14}
_CCCL_STANDARDS: dict[Version, int] = {(13, 0): 17}
_REFUSES = re.compile(rb"(?:__cplusplus|_STD_VER|_CPP_DIALECT) < 20(\d\d)\w*\s+#\s*error")


class Installed:
    def __init__(self, context: BuildContext, build: ProjectBuild, settings: Settings) -> None:
        python, toolkit = context.python, build.toolkit
        torch = python.distribution("torch", "pytorch") if python else None
        self.versions: dict[str, Version] = {
            "CUDA": toolkit.version if toolkit else (),
            "cuDNN": build.cudnn,
            "torch": torch.release if torch else (),
        }
        self._gpus = context.target.archs
        self.archs = self._gpus or (toolkit.sms[:1] if toolkit else ()) or (_USUAL_ARCH,)
        """What the build is taken to be for."""
        self.torch_folders: list[str] = []
        self.folders: list[str] = []
        if (
            python
            and (folder := python.module("torch"))
            and (not settings.stored or settings.python_is_local)
        ):
            self.torch_folders = [f"{folder}/include", f"{folder}/include/torch/csrc/api/include"]
        if context.toolchain and not settings.stored:
            self.folders = [*(toolkit.include_dirs if toolkit else ()), *context.toolchain.include_dirs]
        self.also_searched = [f"{toolkit.root}/samples/common/inc"] if toolkit else []
        """Folders that the build may search too."""
        self._code: dict[str, bytes] = {}

    def _read(self, names: Sequence[str], folders: Sequence[str]) -> list[bytes]:
        """The code of those headers that are there."""
        paths = [path for name in names if (path := find_header(name, folders))]
        for path in set(paths) - self._code.keys():
            self._code[path] = without_comments(read(path).encode(), "cpp")
        return [self._code[path] for path in paths]

    def is_gone(self, row: Rewrite) -> bool:
        folders = self.torch_folders if row.library == "torch" else self.folders
        if row.header and any(find_header(name, folders) for name in row.headers):
            return not find_header(row.header, [*folders, *self.also_searched])
        if texts := self._read(row.headers, folders):
            if row.has:
                return any(re.search(row.has.encode(), text) for text in texts)
            word = re.escape(row.name.rpartition("::")[2])
            return not any(
                re.search((row.lacks or rf"{word}\b(?<!\w{word})").encode(), text) for text in texts
            )
        version = self.versions.get(row.library)
        # Without a torch, the one to be installed is taken to be new.
        return bool(row.since) and ((*version, 0) >= row.version if version else row.library == "torch")

    def is_gone_for_gpu(self, row: Rewrite) -> bool:
        """Whether this toolkit still has it, but not for the GPU's architecture."""
        is_newer = bool(row.from_sm) and any(sm >= row.from_sm for sm in self._gpus)
        return is_newer and self.versions["CUDA"] >= _FIRST_FOR_VOLTA

    def _standard(self, library: str, header: str, folders: Sequence[str], known: dict[Version, int]) -> int:
        if refusals := _REFUSES.findall(b"".join(self._read([header], folders))):
            return max(map(int, refusals))
        return next((standard for since, standard in known.items() if self.versions[library] >= since), 0)

    def standards(self) -> Standards:
        return Standards(
            torch=self._standard("torch", "ATen/ATen.h", self.torch_folders, _TORCH_STANDARDS),
            cccl=self._standard("CUDA", "thrust/detail/config/cpp_dialect.h", self.folders, _CCCL_STANDARDS),
        )
