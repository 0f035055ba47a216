"""With no machine, a log's own facts give the cause, how sure it is, and a fix for that user."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from gpudoctor.data import table
from gpudoctor.engine import registry
from gpudoctor.logs import catalog, reasoning
from gpudoctor.logs.codes import by_number
from support.logs import causes, diagnose
from support.tools import program

ABSENT = ": cannot open shared object file: No such file or directory"
NO_IMAGE = "RuntimeError: CUDA error: no kernel image is available for execution on the device"


def frame(module):
    return f'  File "/env/lib/python3.11/site-packages/{module}/a.py", line 1, in <module>\n'


def advice(log):
    fixes = diagnose(log).findings[0].fixes
    return " ".join(
        " ".join((each.summary, *(" ".join(one.argv) for one in each.commands))) for each in fixes
    )


SURE = [
    ("framework-variable-invalid", "ValueError: Unrecognized key 'expandable' in CUDA allocator config."),
    *(
        (
            "cuda-api-removed",
            f"ptxas a.ptx, line 9; error : Instruction '{name}' without '.sync' is not supported on "
            ".target sm_70 and higher from PTX ISA version 6.4",
        )
        for name in ("vote", "shfl")
    ),
    (
        "torch-api-removed",
        'a.cu(9): error: no suitable conversion function from "const at::DeprecatedTypeProperties" to '
        '"c10::ScalarType" exists',
    ),
    ("gpu-hardware-fault", "NVRM: Xid (PCI:0000:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 00"),
    ("cuda-api-removed", 'a.cu(3): error: namespace "cub" has no member "Max"'),
    ("std-header-not-included", 'a.cu(3): error: namespace "thrust" has no member "sort"'),
    ("image-wrong-architecture", "exec /bin/sh: exec format error"),
    ("wrong-package-same-name", frame("apex").replace("a.py", "interfaces.py")),
    ("cuda-major-mismatch", f"/env/site-packages/nvidia/cu13/lib\nOSError: libcublas.so.12{ABSENT}"),
    ("cpu-only-build", "torch 2.8.0+cpu\nRuntimeError: Torch is not able to use GPU"),
    ("driver-too-old", "torch==2.9.0+cu130\nDriver Version: 550.54.14\ncudaErrorInsufficientDriver"),
    ("cxx-abi-mismatch", "ImportError: /a/ops.so: undefined symbol: _ZN3c105ErrorC2Ev"),
    ("build-helper-missing", "setup.py egg_info did not run\nModuleNotFoundError: No module named 'wheel'"),
    ("std-header-not-included", "a.h:4:1: error: ‘uintptr_t’ in namespace ‘std’ does not name a type"),
    ("torch-api-removed", "a.cu:4:1: error: cannot convert ‘const at::DeprecatedTypeProperties’ to ‘int’"),
    ("cudnn-api-removed", 'a.cu(3): error: identifier "cudnnGetConvolutionForwardAlgorithm" is undefined'),
    ("host-gcc-too-new", "/usr/local/cuda-11.8/bin/nvcc\n/usr/include/c++/13/tuple(9): error: a surprise"),
    ("conda-linker-hides-system-libs", "/c/compiler_compat/ld: a.so: undefined reference to `f@GOMP_1.0'"),
    ("cdi-spec-stale", "crun: cannot stat `/usr/lib64/libcuda.so.550.78`: No such file or directory"),
    ("container-runtime-misconfigured", "nvidia-container-cli: mount error: failed to add device rules"),
    (
        "driver-branch-drops-gpu",
        "NVRM: installed in this system requires use of the NVIDIA open kernel modules",
    ),
    ("gpu-lacks-feature", "ValueError: this kernel requires compute capability 8.0"),
    (
        "tensorrt-engine-version-mismatch",
        "[TRT] [E] The engine plan file is not compatible with this version",
    ),
    ("memlock-limit-low", "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"),
    ("wsl-feature-unsupported", "RuntimeError: UVA is not available"),
    ("toolkit-too-old-for-source", "nvcc fatal : Value 'c++17' is not defined for option 'std'"),
    ("jit-needs-c-compiler", frame("torch/_inductor") + "RuntimeError: Compiler: cl is not found."),
    (
        "jit-needs-python-headers",
        "/tmp/tmpab12cd34/main.c:5:10: fatal error: Python.h: No such file or directory",
    ),
    ("jit-ptxas-unusable", frame("triton/backends") + "RuntimeError: Cannot find ptxas"),
    ("nccl-interface-missing", "ncclInvalidUsage\nNCCL WARN Bootstrap : no socket interface found"),
]
LIKELY = [
    ("libstdcxx-too-old", "ImportError: /a/acme.so: undefined symbol: _ZNSt6thread4joinEv"),
    ("gpu-arch-not-in-build", "Using an RTX 5080\nCUDA runtime error: invalid argument"),
    ("gpu-error-code", "Using an RTX 4080\nCUDA runtime error: invalid argument"),
    ("gpu-oom-workload", "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported"),
    ("gpu-hardware-fault", "NVRM: Xid (PCI:0000:01:00): 144, SAW_MVB Nonfatal XC0 i0 Link 0"),
    ("host-gcc-too-old", "a.cpp:1:10: fatal error: filesystem: No such file or directory"),
    (
        "wheel-for-other-python",
        "ERROR: a-1-cp38-cp38-win_amd64.whl is not a supported wheel on this platform",
    ),
    ("toolkit-too-old-for-source", "Building wheel for acme\nk.cu(3): error: too many arguments in call"),
    ("jit-needs-c-compiler", "/tmp/tmpab12cd34/main.c:5:1: error: 'for' loop initial declarations"),
    ("framework-shadowed", "ImportError: cannot import name '_C' from 'acme' (/src/acme/acme/__init__.py)"),
    ("cxx-abi-mismatch", 'ImportError: generic_type: type "A" referenced unknown base type "torch::B"'),
    ("cpu-only-build", "acme is compiled to only use the CPU. GPU is disabled."),
    ("cpu-only-build", "NameError: name 'GpuIndex' is not defined"),
    ("extension-built-without-cuda", "OSError: /a/libacme.so: undefined symbol: acme_cuda_start"),
    ("gpu-oom-workload", "acme: the VRAM is insufficient for this scene"),
    ("gpu-arch-not-in-build", "Using an RTX 5090\nacme: the GPU step failed"),
    ("package-dependency-missing", "ImportError: Acme is required to read audio"),
    ("package-version-conflict", "ValueError: this model requires acme>=4.1"),
    ("windows-path-too-long", "error: unable to create file a.hpp: Filename too long"),
    ("egl-driver-missing", "eglInitialize() failed"),
    ("driver-too-old", "UserWarning: The NVIDIA driver on your system is too old\nKeyError: 'label'"),
    ("cuda-runtime-not-installed", f"./sim: error while loading shared libraries: libcudart.so.12{ABSENT}"),
    ("cpu-only-build", 'File "C:\\a.py", line 1\nRuntimeError: no NVIDIA GPU found'),
    ("framework-damaged", "ImportError: cannot import name 'nn' from 'torch' (unknown location)"),
    ("cuda-visible-devices-hides-gpus", "acme.AcmeException: starting: CUDA_ERROR_NO_DEVICE"),
    ("windows-dll-missing", "the server ended with exit status 0xc0000135"),
    ("package-dependency-missing", "acme could not start: No module named spconv"),
    ("no-wheel-for-platform", "ERROR: No matching distribution found for triton==2.0.0"),
    (
        "container-started-without-gpu",
        'File "/workspace/a.py", line 1\nRuntimeError: No CUDA GPUs are available',
    ),
    ("no-gpu", "/opt/homebrew/bin/python\nRuntimeError: No CUDA GPUs are available"),
    ("cpu-only-build", "acme 8.0 Python-3.10.5 torch-2.2.1+cpu"),
    ("pip-cuda-libs-not-on-loader-path", f"torch 2.5.1+cu124\nOSError: libcublas.so.12{ABSENT}"),
    ("cuda-libs-not-on-loader-path", f"/usr/local/cuda-12.4/bin/nvcc\n./a: libcudart.so.12{ABSENT}"),
    ("gpu-arch-not-in-build", "torch 2.8.0+cu128 on a GTX 1080\nFehler: die GPU will nicht"),
    ("cpu-only-build", "torch 2.8.0+cpu\n错误：显卡不可用"),
    ("package-version-conflict", frame("acme") + "AttributeError: module 'torch' has no attribute 'xpu'"),
    ("package-version-conflict", "ModuleNotFoundError: No module named 'torchvision.transforms.gone'"),
    ("package-dependency-missing", frame("acme") + "ModuleNotFoundError: No module named 'triton'"),
    ("extension-built-without-cuda", "NameError: name '_C' is not defined"),
    ("cxx-abi-mismatch", "ImportError: DLL load failed while importing acme_cuda: Modul nicht gefunden"),
    ("toolkit-too-old-for-source", 'a.cu(3): error: identifier "cudaNewThing" is undefined'),
    (
        "cuda-api-removed",
        '/usr/local/cuda-13.0/bin/nvcc\na.cu(3): error: identifier "cudaOldThing" is undefined',
    ),
    (
        "jit-needs-c-compiler",
        frame("triton/runtime") + "FileNotFoundError: No such file or directory: '/x/gcc'",
    ),
    ("container-runtime-misconfigured", "cudaGetDeviceCount returned 500\n-> named symbol not found"),
    ("container-runtime-misconfigured", "OCI runtime create failed: the nvidia hook is sad"),
    ("gpu-backend-not-loaded", 'level=INFO source=gpu.go:1 msg="no compatible GPUs were discovered"'),
]


@pytest.mark.parametrize(
    ("cause", "log", "code"), [*((*each, 1) for each in SURE), *((*each, 0) for each in LIKELY)]
)
def test_the_cause_and_how_sure_it_is(cause, log, code):
    report = diagnose(log)
    assert (report.findings[0].id, report.exit_code) == (cause, code)
    assert report.findings[0].fixes and not re.search(r"<[a-z]+_[a-z]+>|<package>", advice(log))


def test_the_real_compiler_on_a_header_that_is_not_included(tmp_path):
    (tmp_path / "a.cpp").write_text("float most = FLT_MAX;\n")
    log = subprocess.run([program("g++"), "-c", "a.cpp"], cwd=tmp_path, capture_output=True).stderr
    assert causes(log)[0] == "std-header-not-included" and "#include <float.h>" in advice(log)


@pytest.mark.parametrize(
    ("log", "has", "lacks"),
    [
        ("error: #error C++20 or later compatible compiler is required to use PyTorch", "c++20", "17"),
        ("Not enough memory. Please try to increase --mem-fraction-static", "context length", "gradients"),
        ('a.cu(3): error: identifier "cudaThreadSynchronize" is undefined', "--apply --unsafe", "older"),
        ('a.cu(3): error: identifier "__shfl" is undefined', "--apply --unsafe", "aside"),
        ('a.cu(3): error: identifier "cudnnGetConvolutionForwardAlgorithm" is undefined', "cuDNN", "--apply"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/sbin/ldconfig'", "TRITON_LIB", "stubs"),
        ("loss.backward()\nCUDA out of memory", "gradients", "context"),
        ("podman: Error: unresolvable CDI devices nvidia.com/gpu=all", "cdi generate", "Docker"),
        ('nerdctl: exec: "nvidia-container-cli": executable file not found', "=containerd", "Docker"),
        ('kubelet: no runtime for "nvidia" is configured', "runtimeClassName", "Docker"),
        ("The installed version of bitsandbytes was compiled without GPU support", "bitsandbytes", "jax"),
        (frame("mmcv") + "RuntimeError: nms is not compiled with GPU support", "mim install", "jax"),
        ("OpenCV(4.9.0) error: (-216:No CUDA support) The library is compiled without", "WITH_CUDA", "torch"),
        (f"torch 2.8.0+cu128 on a GTX 1080\n{NO_IMAGE}", "+cu126", "CUDA 12 or earlier"),
        (f"C:\\app torch 2.5.1+cu124 RTX 5090, driver version: 572.16\n{NO_IMAGE}", "whl/cu12", "cu124"),
        (f"Jetson Orin torch 2.5.1+cu124\n{NO_IMAGE}", "JetPack", "pip install"),
        ("nvcc fatal : Unsupported gpu architecture 'compute_120'", "CUDA 12.8", "11.8"),
        ("/usr/lib/wsl docker: cuInit returned 500, named symbol not found", "1.14.4", "architecture"),
    ],
)
def test_the_fix_is_for_this_user(log, has, lacks):
    assert has in advice(log) and lacks not in advice(log)


def test_what_the_log_shows_to_be_right_is_not_blamed():
    assert causes("No CUDA runtime is found, using CUDA_HOME='/usr/local/cuda'") == ["harmless-warning"]
    assert "cpu-only-build" not in causes("torch 2.8.0+cu128\nRuntimeError: Torch is not able to use GPU")
    assert "container-started-without-gpu" not in causes("C:\\a.py\nNo CUDA GPUs are available")


def test_a_library_whose_number_is_its_own_is_not_given_a_cuda():
    for name in ("libnvToolsExt.so.1", "libnccl.so.2", "libnvshmem_host.so.3"):
        assert not diagnose(f"torch 2.5.1+cu124\nOSError: {name}{ABSENT}").exit_code


def telling(log):
    return next(each.text for each in diagnose(log).findings[0].evidence if each.label == "to tell")


def test_one_command_tells_the_candidates_apart():
    assert telling("No CUDA GPUs are available").startswith("gpudoctor check --select cuda-visible-devices")
    log = 'Error loading "C:\\a;$(b)\\ep.dll" which depends on "cudart64_12.dll" which is missing.'
    assert shlex.split(telling(log.replace("$(b)", "$b"))) == ["gpudoctor", "libs", "C:\\a;$b\\ep.dll"]


def test_every_cause_that_is_concluded_and_every_mark_exists():
    known, marks = catalog.load(), table("log_marks")
    folder = Path(reasoning.__file__).parent
    source = "".join(each.read_text() for each in folder.glob("*.py"))
    names = {*marks["traits"], *marks["software"], "torch-for-cpu", "only-windows", "torch-for-cuda"}
    ids = set(re.findall(r'"([a-z]+(?:-[a-z0-9]+)+)"', source)) - {*names, "nvidia-container-cli"}
    ids |= {each for cause in known.causes.values() for each in cause.instead.values()}
    assert ids <= {*registry.load().checks, *(id for id, each in known.causes.items() if each.title != id)}
    for each in known.causes.values():
        keys = (*each.fix_for, *each.instead, *each.likelier_with, *each.never_with)
        assert {word for key in keys for word in f" {key}".partition(" with ")[0].split()} <= names


def test_the_newest_codes_are_known():
    assert all(by_number("xid", number) for number in range(154, 177))
    assert all(by_number("cuda", number).number == number for number in (10, 47, 227, 917, 918, 919))
