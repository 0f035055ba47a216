"""Each cause is recognised from a log of its kind, and nothing else is blamed on the set-up."""

import pytest

from gpudoctor.data import table
from gpudoctor.logs import catalog, codes
from support.logs import causes, diagnose

OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 64.00 MiB. GPU 1 has a total capacity of "
    "40.00 GiB of which 20.00 MiB is free. Of the allocated memory {} GiB is allocated by PyTorch, and "
    "100.00 MiB is reserved by PyTorch but unallocated."
)
SHARE = (
    "Cannot share param 0 weights from layer 'res2/bn'; shape mismatch.  "
    "Source param shape is 1 64 1 1 (64); target param shape is {0} ({0})"
)
ABSENT = ": cannot open shared object file: No such file or directory"
FAILURES = [
    ("kernel-cache-damaged", "ImportError: /home/a/.triton/cache/QLAE/cuda_utils.so: file too short"),
    ("gpu-oom-workload", OOM.format("39.10")),
    ("gpu-oom-other-process", OOM.format("2.50")),
    ("cuda-home-not-set", "/bin/sh: 1: :/usr/local/cuda-12/bin/nvcc: not found"),
    ("windows-pagefile-too-small", '[WinError 1455] Error loading "shm.dll" or one of its dependencies'),
    ("driver-too-old", "requirement error: unsatisfied condition: cuda>=13.0"),
    ("cudnn-older-than-build", "Loaded runtime CuDNN library: 9.0.0 but source was compiled with: 9.8.0"),
    ("cpu-only-build", "AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'"),
    ("driver-library-version-mismatch", "NVRM: API mismatch: the client has the version 570.1, but"),
    ("driver-library-unusable", "OSError: /usr/lib/libcuda.so.1: file too short"),
    ("gpu-arch-not-in-build", "launch: cudaErrorNoKernelImageForDevice"),
    ("nvjitlink-mismatch", "libcusparse.so.12: undefined symbol: __nvJitLinkCreate_12_8"),
    ("dev-shm-too-small", "unable to write to file </torch_7_1_0>: No space left on device (28)"),
    ("ort-cpu-wheel-shadows-gpu", "AttributeError: module 'onnxruntime' has no attribute 'SessionOptions'"),
    ("ort-cuda-graph-limit", "This session cannot use the graph capture feature as the model has loops"),
    ("ort-arena-limit-too-low", "Available memory of 512 is smaller than requested bytes of 4096"),
    ("ort-provider-option-invalid", 'EP Error Unknown provider option: "use_tf32".'),
    ("ort-affinity-outside-cpuset", "ThreadMain] pthread_setaffinity_np failed for thread: 12"),
    ("forward-compat-unsupported-gpu", "cudaGetDeviceCount returned 804"),
    ("compat-libcuda-shadows-driver", "cuInit: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
    ("fabric-manager-not-running", "CUDA error code=802(cudaErrorSystemNotReady)"),
    ("stub-libcuda-loaded", "pycuda: cuInit failed: CUDA driver is a stub library"),
    ("ptx-newer-than-driver", "ptxas fatal : Unsupported .version 8.7; current version is '8.4'"),
    (
        "toolkit-parts-mixed",
        'k.stub.c:13:9: error: macro "__cudaLaunch" passed 2 arguments, but takes just 1',
    ),
    ("torch-torchvision-mismatch", "RuntimeError: No such operator torchvision::roi_align"),
    ("fork-after-cuda-init", "CudaDriverError: CUDA initialized before forking"),
    ("thread-limit-exceeded", "libgomp: Thread creation failed: Resource temporarily unavailable"),
    ("seccomp-blocks-threads", "libgomp: Thread creation failed: Operation not permitted"),
    ("gpu-ecc-fault", "[9.1] NVRM: Xid (PCI:0000:3b:00): 48, pid=7"),
    (
        "gpu-fell-off-bus",
        "[9.1] NVRM: Xid (PCI:0000:3b:00): 13, pid=7\nNVRM: Xid (PCI:0000:3b:00): 79, pid=7",
    ),
    ("windows-zlibwapi-missing", "Could not locate zlibwapi.dll. Please make sure it is in your path!"),
    ("windows-pagefile-too-small", "DLL load failed: The paging file is too small for this operation"),
    ("container-toolkit-missing", "docker: unknown or invalid runtime name: nvidia"),
    ("xla-libdevice-missing", "INTERNAL: libdevice not found at ./libdevice.10.bc"),
    ("nccl-ranks-share-gpu", "ncclInvalidUsage\nNCCL WARN Duplicate GPU detected : rank 3 and rank 1"),
    ("duplicate-openmp-runtime", "OMP: Error #15: Initializing libomp.so, but found libiomp5.so"),
    ("paddle-mklml-missing", "The third-party dynamic library (libmklml_intel.so) that Paddle depends on"),
    ("paddle-mklml-missing", "paddle::platform::EnforceNotMet\n 0 paddle::platform::SetNumThreads(int)"),
    ("caffe-resume-shape-mismatch", SHARE.format(64)),
    ("caffe-samplebbox-rounding", "math_functions.cpp:250] Check failed: a <= b (0 vs. -5.96e-08)"),
    ("pythonpath-missing-caffe", "ImportError: No module named models.model_libs"),
    ("pythonpath-missing-caffe", "ModuleNotFoundError: No module named 'caffe'"),
    ("pycaffe-not-built", "ModuleNotFoundError: No module named 'caffe._caffe'"),
    ("ld-missing-nvml", "ld: cannot find -lboost\nld: cannot find -lnvidia-ml"),
    ("ld-missing-libcuda", "ld.lld: error: unable to find library -lcuda"),
    ("ld-missing-cudart", "ld: -lcudart_static が見つかりません"),
    ("ld-missing-cudnn", "LINK : fatal error LNK1181: cannot open input file 'cudnn.lib'"),
    ("ld-stub-soname-missing", "ld: warning: libcuda.so.1, needed by libk.so, not found"),
    ("arch-too-old-for-toolkit", "nvcc fatal : Unsupported gpu architecture 'compute_61'"),
    ("arch-too-new-for-toolkit", "ptxas fatal : Value 'sm_120' is not defined for option 'gpu-name'"),
    ("torch-unknown-cuda-arch", "ValueError: Unknown CUDA arch (12.0) or GPU not supported"),
    ("torch-arch-list-empty", "in _get_cuda_arch_flags\nIndexError: list index out of range"),
    ("torch-cuda-version-mismatch", "CUDA version (13.0) mismatches the version that was used to compile"),
    ("torch-thc-headers-removed", 'nms.cu(9): error: identifier "THCCeilDiv" is undefined'),
    ("build-isolation-hides-torch", "File \"/tmp/pip-build-env-1/a.py\"\nNo module named 'torch'"),
    ("host-gcc-too-new", "error: #error -- unsupported GNU version!"),
    ("host-clang-unsupported", "error: -- unsupported clang version!"),
    ("host-msvc-unsupported", "error STL1002: Unexpected compiler version, expected CUDA 12.4 or newer."),
    ("host-compiler-not-found", "gcc: fatal error: cannot execute ‘cc1plus’"),
    ("nvcc-gcc11-parameter-packs", "std_function.h:435:1: error: parameter packs not expanded with"),
    ("glibc-cuda-header-conflict", "mathcalls.h(206): error: exception specification is incompatible"),
    ("cmake-no-cuda-compiler", "CMake Error: Failed to find nvcc."),
    ("cmake-cuda-architectures-empty", 'CMake Error:\n CUDA_ARCHITECTURES is empty for target "k".'),
    ("cmake-no-cuda-toolset", "CMake Error:\n  No CUDA toolset found."),
    ("cudnn-header-missing", "a.c:1:1: 致命错误： cudnn.h：没有那个文件或目录"),
    ("cudnn-headers-incomplete", "fatal error C1083: Cannot open include file: 'cudnn_ops.h'"),
    ("cudnn-version-header-moved", "-- Found cuDNN: ver. ??? found"),
    ("cudnn-api-removed", 'error: identifier "cudnnGetConvolutionForwardAlgorithm" is undefined'),
    ("cccl-headers-missing", "fatal error: 'nv/target' file not found"),
    ("cuda-api-removed", 'error: class "cudaDeviceProp" has no member "deviceOverlap"'),
    ("cxx-standard-too-old", "error: #error Thrust requires at least C++17."),
    ("compiler-oom-killed", "g++: internal compiler error: Killed (program cc1plus)"),
    ("cxx-abi-mismatch", "_C.so: undefined symbol: _ZN2at4_ops5zeros4callE"),
    ("libstdcxx-too-old", "libstdc++.so.6: version `CXXABI_1.3.15' not found"),
    ("torch-torchvision-mismatch", "torchaudio/lib/libtorchaudio.so: undefined symbol: _ZN2at4zerosE"),
    ("cuda-api-removed", "error: too few arguments to function 'cuMemAdvise_v2'"),
]
LIKELIEST = [
    ("nvcc-not-on-path", "/bin/bash: line 1: nvcc: command not found"),
    ("gpu-oom-workload", "F0101 pool.cpp:9] Check failed: error == cudaSuccess (2 vs. 0)"),
    ("pip-cuda-libs-not-on-loader-path", "Unable to load any of {libcudnn_adv.so.9.8, libcudnn_adv.so}"),
    ("cpu-only-build", "Invalid CUDA 'device=0' requested.\ntorch.cuda.is_available(): False"),
    ("fork-after-cuda-init", "THCudaCheck FAIL file=a.cpp line=1 error=3"),
    ("driver-too-old", "/usr/lib/libcuda.so.470.1: undefined symbol: cuCtxCreate_v4"),
    ("cuda-major-mismatch", "./sim: error while loading shared libraries: libcufft.so.10" + ABSENT),
    ("cuda-major-mismatch", 'Error loading "ep.dll" which depends on "cudart64_12.dll" which is missing.'),
    ("cudnn-major-missing", "OSError: libcudnn.so.7" + ABSENT),
    ("cudnn-major-missing", "OSError: libcudnn.so.7: 无法打开共享对象文件"),
    ("pip-cuda-libs-not-on-loader-path", "ImportError: libcusparseLt.so.0" + ABSENT),
    ("driver-too-old", "main.cu:4 CUDA failure 35"),
    ("driver-not-loaded", "modprobe: FATAL: Module nvidia not found in directory /lib/modules/6.9"),
    ("cudnn-mixed-copies", "cuDNN error: CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH"),
    ("device-index-out-of-range", "Check failed: error == cudaSuccess (10 vs. 0)"),
    ("cuda-visible-devices-hides-gpus", "cuInit returned 100"),
    ("cuda-visible-devices-set-too-late", "DeferredCudaCallError: device >= 0 && device < num_gpus"),
    ("mig-slice-not-selected", "MIG 1g.5gb Device 0: (UUID: MIG-1)\nassert device >= 0 && device < num_gpus"),
    ("driver-broken-after-suspend", "Call to cuInit results in CUDA_ERROR_UNKNOWN"),
    ("wsl-linux-driver-shadows", 'File "/mnt/c/a.py", line 2\ncuInit results in CUDA_ERROR_NO_DEVICE (100)'),
    ("wsl-libcuda-so-not-found", "OSError: libcuda.so" + ABSENT),
    ("windows-msvc-runtime-missing", r'Error loading "C:\a b\torch\lib\c10.dll" or one of its dependencies.'),
    ("container-started-without-gpu", "ImportError: libcuda.so.1" + ABSENT),
    ("container-lost-device-cgroup", "open /dev/nvidiactl: Operation not permitted"),
    ("cuda-runtime-not-installed", "W Cannot dlopen some GPU libraries.\nSkipping registering GPU devices"),
    ("framework-preallocates-gpu", "Could not create cudnn handle: CUDNN_STATUS_ALLOC_FAILED"),
    ("library-too-old", "libtorch_cuda.so: undefined symbol: ncclCommRegister"),
    ("exclusive-compute-mode", "CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
    ("caffe-mode-not-set-in-thread", "roi.cpp:9] Not Implemented Yet\n @ caffe::ROILayer<>::Forward_cpu()"),
    ("cmake-cuda-compiler-unidentified", "Compiling the CUDA compiler identification source file failed"),
    ("toolkit-dev-headers-missing", "a.cc:1:1: fatal error: 'curand.h' file not found"),
    ("cccl-headers-moved", "a.cc:1:1: fatal error: cub/cub.cuh: No such file or directory"),
    ("hardcoded-cuda-path", "make: /usr/local/cuda-9.0/bin/nvcc: Command not found"),
    ("cudnn-mixed-copies", "Could not load library libcudnn_adv.so.9. Error:\n  /a.so: undefined symbol: f"),
]
NOT_FAILURES = [
    ("harmless-warning", "n:1:1 [0] NCCL INFO NET/Plugin: libnccl-net.so" + ABSENT),
    (
        "harmless-warning",
        "W Could not load dynamic library 'libnvinfer.so.7'; dlerror: libnvinfer.so.7" + ABSENT,
    ),
    ("harmless-warning", "E analysis_config.cc:1] GPU not support MKLDNN yet"),
    ("harmless-warning", "Plan failed with a cudnnException: status: CUDNN_STATUS_NOT_SUPPORTED"),
    ("cpu-only-build", "but a CUDA-enabled jaxlib is not installed. Falling back to cpu."),
    (
        "torch-torchvision-mismatch",
        "Failed to load image Python extension: 'a.so: undefined symbol: _ZN3c10'",
    ),
    ("container-lost-device-cgroup", "UserWarning: Can't initialize NVML"),
    ("paddle-omp-num-threads", "WARNING: OMP_NUM_THREADS set to 4, not 1."),
    ("user-code-bug", SHARE.format(32)),
    (
        "user-code-bug",
        "block: [1,0,0], thread: [9,0,0] Assertion `i < n` failed\nCUBLAS_STATUS_NOT_INITIALIZED",
    ),
    ("user-code-bug", "CUDA error: an illegal memory access was encountered\nNCCL: unhandled cuda error"),
    ("gpu-error-code", "ncclInvalidArgument"),
    ("gpu-oom-workload", "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`"),
    ("framework-not-installed", "ModuleNotFoundError: No module named 'torch'"),
    (
        "tensorrt-missing",
        "Failed to load library libonnxruntime_providers_tensorrt.so: libnvinfer.so.10" + ABSENT,
    ),
    ("harmless-warning", "n:1:1 [0] NCCL INFO NET/Plugin: a.so: undefined symbol: ncclNetPlugin_v9"),
    ("harmless-warning", "Could not load dynamic library 'libcupti.so.12'; dlerror: libcupti.so.12" + ABSENT),
    ("harmless-warning", "CUDA error: driver shutting down"),
    ("cudnn-header-missing", "-- Could NOT find CUDNN (missing: CUDNN_LIBRARY)\n-- Configuring done"),
    (
        "user-code-bug",
        "CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input",
    ),
    ("driver-not-loaded", "Could not load dynamic library 'libcuda.so.1'; dlerror: libcuda.so.1" + ABSENT),
    ("driver-not-loaded", "E failed call to cuInit: UNKNOWN ERROR (303)"),
    ("non-gpu-library-missing", "ld: cannot find -lcurl"),
    ("source-bug", "k.cu(3): error: expected a ';'"),
    ("non-gpu-library-missing", "ld: cannot find -lhdf5"),
    ("non-gpu-library-missing", "ImportError: libGL.so.1" + ABSENT),
]


@pytest.mark.parametrize(("cause", "log"), FAILURES)
def test_a_failure_names_its_cause_first_with_a_remedy(cause, log):
    report = diagnose(f"starting\n{log}\nmake: *** [all] Error 2\n")
    first = report.findings[0]
    assert (first.id, first.status, first.verdict, report.exit_code) == (cause, "fail", "open", 1)
    assert first.fixes and "why" in [each.label for each in first.evidence]


@pytest.mark.parametrize(("cause", "log"), LIKELIEST)
def test_a_message_with_several_meanings_is_ranked_and_does_not_fail(cause, log):
    report = diagnose(f"starting\n{log}\nmake: *** [all] Error 2\n")
    first, *others = report.findings
    assert (first.id, first.status, report.exit_code) == (cause, "warn", 0)
    assert first.fixes and ("to tell" in [each.label for each in first.evidence]) == bool(others)


@pytest.mark.parametrize(("cause", "log"), NOT_FAILURES)
def test_what_is_no_fault_of_the_set_up_does_not_fail(cause, log):
    report = diagnose(log)
    assert (report.findings[0].id, report.exit_code) == (cause, 0)


@pytest.mark.parametrize(
    "log",
    [
        "",
        "KeyError: 'label'",
        "warning: enumeration value 'CUDNN_STATUS_VERSION_MISMATCH' not handled in switch",
        "-- Looking for cublas_v2.h - not found",
        "nvcc -gencode arch=compute_80,code=sm_80 -Werror -Wno-missing-braces -c a.cu",
        "   12 |   case cudaErrorNoDevice:",
        "g++ a.o -lcuda -lcudnn -lnvidia-ml\nlibcudnn.so.9 => /usr/lib/libcudnn.so.9\ncuda error 0",
        "Successfully opened dynamic library libcudart.so.11.0",
    ],
)
def test_other_logs_are_not_recognised(log):
    report = diagnose(log)
    assert (report.recognised, report.findings, report.exit_code) == (False, (), 0)


@pytest.mark.parametrize(
    ("cause", "log"),
    [
        ("cudnn-major-missing", "acme: unable to locate a cuDNN to use"),
        ("gpu-arch-not-in-build", "acme: compute capability 5.0 is too low"),
        ("device-index-out-of-range", "ValueError: 8 workers, but the GPU count is 2"),
        ("cuda-home-not-set", "configure: the CUDA toolkit is not installed"),
    ],
)
def test_an_unknown_message_at_the_end_gets_a_guess_that_does_not_fail(cause, log):
    report = diagnose(f"Unable to register cuDNN factory: it is missing\n{log}\n")
    first = report.findings[0]
    assert (first.id, first.line, first.status, report.exit_code) == (cause, 2, "warn", 0)
    assert any("guess" in each.text for each in first.evidence)
    assert not diagnose(log + "\nstep 1 done" * 1000).recognised
    assert causes(f"{log}\nk.cu(3): error: expected a ';'") == ["source-bug"]


def test_the_first_error_wins_over_warnings_before_and_errors_after():
    log = "Unable to register cuFFT factory\ninvalid device ordinal\nno kernel image is available\n"
    ids = causes(log + "ncclSystemError")
    assert ids[0] == "device-index-out-of-range" and ids[-1] == "harmless-warning"
    assert "gpu-arch-not-in-build" in ids and "nccl-communication-failed" not in ids


def test_a_harmless_line_hides_no_error_after_it():
    assert causes(f"NCCL INFO libnccl-net.so{ABSENT}\nlibcudnn.so.9{ABSENT}")[0] == "cudnn-major-missing"


def test_every_built_in_file_loads():
    assert catalog.load().broken == {}


def test_an_xid_fails_exactly_when_its_table_says_so():
    for number, row in table("xid").items():
        report = diagnose(f"NVRM: Xid (PCI:0000:01:00): {number}, pid=1")
        ended_the_job = number == "94"  # The GPU is fine after a contained error, but the program is not.
        assert report.recognised and report.exit_code == (row["severity"] == "fail" or ended_the_job), number


def test_every_code_is_found_by_name():
    for name, code in codes.by_name().items():
        assert codes.parse_code(name) == codes.parse_code(code.label) == code
    assert "CUDA error 35" in diagnose("cudaErrorInsufficientDriver").findings[0].evidence[1].text


def test_a_type_that_two_binaries_define_points_to_a_conflict():
    log = 'ImportError: generic_type: type "_gpuProperties" is already registered!'
    assert causes(log) == ["package-version-conflict"]
