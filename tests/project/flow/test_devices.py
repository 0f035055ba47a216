import subprocess

from gpudoctor.checks.threads.source_threads import device_not_set_in_thread as check
from support.sources import assert_patch_cures, assert_reports_marks, cases
from support.tools import tool


def torch(work, select="torch.cuda.set_device(1)", mark="  # <<"):
    start = f"threading.Thread(target=work).start(){mark}"
    return f"import threading, torch\ndef work():\n    {work}\n{select}\n{start}"


def runtime(work, select="cudaSetDevice(1);", mark="  // <<"):
    return f"""
        --- main.cu
        #include <thread>
        #define CHECK(call) (void)(call)
        __global__ void fill(float* p) {{ p[threadIdx.x] = 1; }}
        void work(float* p) {{
          {work}
        }}
        int main(int argc, char**) {{
          {select}
          std::thread t(work, nullptr);{mark}
          t.join();
        }}
    """


@cases(
    cuda_method=torch("model(batch.cuda())"),
    device_keyword=torch("torch.zeros(3, device='cuda')"),
    device_object=torch("batch.to(torch.device('cuda' if torch.cuda.is_available() else 'cpu'))"),
    from_the_environment=torch("torch.cuda.Stream()", "torch.cuda.set_device(int(os.environ['LOCAL_RANK']))"),
    rank_argument="""
        import torch
        from concurrent.futures import ThreadPoolExecutor
        def load(batch):
            return batch.cuda(non_blocking=True)
        def train(rank):
            torch.cuda.set_device(rank)
            ThreadPoolExecutor(2).submit(load, 1)  # <<
    """,
    cupy="""
        import cupy as cp, threading
        def work():
            return cp.zeros(3)
        cp.cuda.Device(1).use()
        threading.Thread(target=work).start()  # <<
    """,
    cupy_with="""
        import cupy, threading
        def work():
            return cupy.random.rand(3)
        with cupy.cuda.Device(2):
            threading.Thread(target=work).start()  # <<
    """,
    allocation=runtime("CHECK(cudaMalloc(&p, 4));"),
    launch=runtime("fill<<<1, 32>>>(p);"),
)
def test_reports_and_patches(tmp_path, program):
    assert_patch_cures(tmp_path, check, assert_reports_marks(tmp_path, check, program))


def test_patched_cuda_compiles(tmp_path):
    program = runtime("fill<<<1, 32>>>(p);", "CHECK(cudaSetDevice(argc - 1));")
    patched = assert_patch_cures(tmp_path, check, assert_reports_marks(tmp_path, check, program))
    assert "selected_device = argc - 1;" in patched["main.cu"]
    nvcc = tool("cuda-13") / "bin/nvcc"
    subprocess.run([nvcc, "-ptx", "main.cu"], cwd=tmp_path, check=True)


@cases(
    device_zero=torch("x.cuda()", "torch.cuda.set_device(0)", ""),
    device_zero_by_name=torch("x.cuda()", "torch.cuda.set_device(torch.device('cuda:0'))", ""),
    selected_again=torch("torch.cuda.set_device(1); x.cuda()", mark=""),
    with_block=torch("with torch.cuda.device(1): x.cuda()", mark=""),
    named=torch("x.cuda(1), x.to('cuda:1'), torch.ones(1, device=y.device), x.to(f'cuda:{n}')", mark=""),
    indexed=torch("x.to(torch.device('cuda', rank))", mark=""),
    on_the_cpu=torch("torch.save(torch.ones(1), 'a')", mark=""),
    block_has_ended=torch("x.cuda()", "with torch.cuda.device(1): pass", ""),
    runtime_selected_again=runtime("cudaSetDevice(1); fill<<<1, 32>>>(p);", mark=""),
    runtime_device_zero=runtime("cudaMalloc(&p, 4);", "const int gpu = 0; cudaSetDevice(gpu);", ""),
    runtime_copy=runtime("cudaMemcpy(p, p, 4, cudaMemcpyDefault);", mark=""),
)
def test_is_quiet(tmp_path, program):
    assert assert_reports_marks(tmp_path, check, program) == []
