"""Where CuPy finds the headers of CUDA's runtime."""

import pytest

from gpudoctor.facts.frameworks import Framework, Picked
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages.distributions import runtime_headers


@pytest.mark.parametrize(
    ("nvrtc", "folder", "is_found"),
    [
        ((12, 8), "elsewhere/include", False),
        ((12, 1), "elsewhere/include", True),
        ((12, 8), "site/nvidia/cuda_runtime/include", True),
        ((12, 8), "site/nvidia/cu13/include", False),
        ((13, 0), "site/nvidia/cu13/include", True),
        ((12, 8), "env/targets/x86_64-linux/include", True),
        ((12, 8), "named/include", True),
        ((12, 8), "toolkit/include", True),
    ],
)
def test_the_places_that_it_searches(tmp_path, monkeypatch, nvrtc, folder, is_found):
    monkeypatch.setattr(runtime_headers, "DEFAULT_ROOT", str(tmp_path / "default"))
    for name in ("PATH", "CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX"):
        monkeypatch.setenv(name, str(tmp_path / "named"))
    (tmp_path / folder).mkdir(parents=True)
    (tmp_path / folder / "vector_types.h").touch()
    name = f"libnvrtc.so.{nvrtc[0]}"
    cupy = Framework(
        name="cupy", libraries=(Picked(name, f"{tmp_path}/toolkit/lib64/{name}", version=nvrtc),)
    )
    python = PythonEnvironment(executable="python", prefix=f"{tmp_path}/env", path=(f"{tmp_path}/site",))
    kinds = [each.kind for each in runtime_headers.problems(cupy, python)]
    assert kinds == ([] if is_found else ["no-runtime-headers"])
