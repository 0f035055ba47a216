"""What the readers of build files are told of this machine."""

import shutil

from gpudoctor.data.build_plan import best_compiler
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.project.builds.extensions import installed_torch, python_includes
from gpudoctor.project.builds.units import UNKNOWN, Machine


def machine_of(context: BuildContext) -> Machine:
    toolkit, toolchain = context.toolkit, context.toolchain
    compiler = best_compiler(toolchain, toolkit) if toolchain and toolkit else None
    return Machine(
        cuda_root=(toolkit.root if toolkit else "") or UNKNOWN,
        cuda=toolkit.version if toolkit else (),
        cuda_includes=toolkit.include_dirs if toolkit else (),
        compiler=compiler.family if compiler else "gcc",
        compiler_version=compiler.version if compiler else (),
        processor=context.host.machine,
        variables=context.environment.variables,
        python=context.python.version if context.python else (),
        python_includes=python_includes(context.python),
        torch=installed_torch(context.python),
        has_ninja=bool(
            shutil.which("ninja") or (context.python and shutil.which(f"{context.python.prefix}/bin/ninja"))
        ),
    )
