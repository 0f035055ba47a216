import textwrap

from gpudoctor.checks.project.program_order import cuda_visible_devices_set_too_late as too_late
from gpudoctor.checks.threads.source_threads import fork_after_cuda_init as fork
from gpudoctor.facts.python import PythonEnvironment
from support.sources import assert_patch_cures, assert_reports_marks, cases, findings, write

HEAD = """\
import os, subprocess
import multiprocessing as mp
import torch
from concurrent.futures import ProcessPoolExecutor
def on_gpu(n=0):
    return torch.ones(3).cuda()
def on_cpu(n=0):
    return torch.ones(3)
class Images(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return load(index).to("cuda")
if __name__ == "__main__":
"""
LATE = 'os.environ["CUDA_VISIBLE_DEVICES"] = "1"'


def main(*lines):
    return HEAD + textwrap.indent("\n".join(lines), "    ")


@cases(
    process=main("on_gpu()", "mp.Process(target=on_gpu).start()  # <<"),
    asked_if_available=main("if torch.cuda.is_available():", "    mp.Pool(2).map(on_gpu, [1])  # <<"),
    executor=main(
        "torch.cuda.init()", "with ProcessPoolExecutor() as pool:  # <<", "    pool.submit(on_gpu)"
    ),
    started_between=main("p = mp.Process(target=on_gpu)  # <<", "on_gpu()", "p.start()"),
    context=main("on_gpu()", "mp.get_context('fork').Process(target=on_gpu).start()  # <<"),
    start_method=main("mp.set_start_method('fork')", "on_gpu()", "mp.Pool(2, on_gpu)  # <<"),
    parents_tensor=main("t = torch.ones(2, device='cuda')", "mp.Process(target=lambda: t * 2).start()  # <<"),
    formatted_device=main("on_gpu()", "mp.Pool(2).map(lambda n: x.to(f'cuda:{n}'), [0])  # <<"),
    data_loader=main("on_gpu()", "torch.utils.data.DataLoader(Images(), num_workers=4)  # <<"),
    model_on_gpu="""
        import torch, torch.multiprocessing as tmp
        class Net(torch.nn.Module):
            def forward(self, x):
                return x
        def infer(model):
            model(batch)
        if __name__ == "__main__":
            model = Net()
            model.cuda()
            tmp.Process(target=infer, args=(model,)).start()  # <<
    """,
    cupy_subclass="""
        import cupy
        from multiprocessing import Process
        class Worker(Process):
            def run(self):
                cupy.arange(3)
        if __name__ == "__main__":
            cupy.zeros(1)
            Worker().start()  # <<
    """,
)
def test_fork_is_reported_and_patched(tmp_path, program):
    assert_patch_cures(tmp_path, fork, assert_reports_marks(tmp_path, fork, program))


def test_os_fork_fails(tmp_path):
    program = main("on_gpu()", "if os.fork() == 0:  # <<", "    on_gpu()")
    assert assert_reports_marks(tmp_path, fork, program)[0].status == "fail"


def test_python_3_14_does_not_fork_by_default(tmp_path):
    write(tmp_path, main("on_gpu()", "mp.Process(target=on_gpu).start()"))
    assert findings(tmp_path, fork, PythonEnvironment(executable="python", version=(3, 13, 9)))
    assert not findings(tmp_path, fork, PythonEnvironment(executable="python", version=(3, 14, 0)))


@cases(
    bare_import=main("mp.Process(target=on_gpu).start()"),
    counted=main("for n in range(torch.cuda.device_count()):", "    mp.Process(target=on_gpu).start()"),
    child_on_cpu=main("on_gpu()", "mp.Pool(2).map(on_cpu, [1])"),
    spawn=main("mp.set_start_method('spawn', force=True)", "on_gpu()", "mp.Pool(2).map(on_gpu, [1])"),
    spawn_context=main("on_gpu()", "ctx = mp.get_context('spawn')", "ctx.Process(target=on_gpu).start()"),
    executor_context=main(
        "on_gpu()", "ProcessPoolExecutor(2, mp_context=mp.get_context('forkserver')).submit(on_gpu)"
    ),
    torch_spawn=main("on_gpu()", "torch.multiprocessing.spawn(on_gpu, nprocs=2)"),
    pool_made_first=main("pool = mp.Pool(2)", "on_gpu()", "pool.map(on_gpu, [1])"),
    cuda_afterwards=main("mp.Process(target=on_gpu).start()", "on_gpu()"),
    other_branch=main("if single:", "    on_gpu()", "else:", "    mp.Process(target=on_gpu).start()"),
    left_early=main("if single:", "    on_gpu()", "    exit()", "mp.Process(target=on_gpu).start()"),
    parent_side=main("on_gpu()", "if os.fork() == 0:", "    os._exit(0)", "on_gpu()"),
    asks_nvml=main(
        "os.environ['PYTORCH_NVML_BASED_CUDA_CHECK'] = '1'", "torch.cuda.is_available()", "mp.Pool(2, on_gpu)"
    ),
    loader_without_workers=main("on_gpu()", "torch.utils.data.DataLoader(Images(), num_workers=0)"),
    chosen_by_the_caller=main("mp.set_start_method('spawn')")
    + "\n--- lib.py\n"
    + HEAD.replace('if __name__ == "__main__":', "def go(): on_gpu(); mp.Pool(2, on_gpu)"),
    threads=main("on_gpu()", "mp.pool.ThreadPool(2).map(on_gpu, [1])"),
)
def test_fork_is_quiet(tmp_path, program):
    assert assert_reports_marks(tmp_path, fork, program) == []


@cases(
    available=main("torch.cuda.is_available()", f"{LATE}  # <<"),
    through_helper=main("on_gpu()", "os.environ.setdefault('CUDA_VISIBLE_DEVICES', '0')  # <<"),
    putenv=main("torch.cuda.device_count()", "os.putenv('CUDA_VISIBLE_DEVICES', '1')  # <<"),
    import_starts_it=f'''
        """Trains."""
        from __future__ import annotations
        import os
        from model import DEVICE
        {LATE}  # <<
        --- model.py
        import torch
        DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    ''',
    pycuda=f"import os\nimport pycuda.autoinit\n{LATE}  # <<",
    tensorflow=f"import os, tensorflow as tf\nprint(tf.config.list_physical_devices('GPU'))\n{LATE}  # <<",
    jax=f"import os, jax\njax.devices()\ndef pick():\n    {LATE}  # <<\npick()",
)
def test_late_variable_is_reported_and_patched(tmp_path, program):
    assert_patch_cures(tmp_path, too_late, assert_reports_marks(tmp_path, too_late, program))


@cases(
    from_arguments=main("on_gpu()", "os.environ['CUDA_VISIBLE_DEVICES'] = args.gpu  # <<"),
    update=main("on_gpu()", "os.environ.update(CUDA_VISIBLE_DEVICES='1')  # <<"),
    each_turn=main("for gpu in gpus:", "    os.environ['CUDA_VISIBLE_DEVICES'] = gpu  # <<", "    on_gpu()"),
    before_a_loader=main("on_gpu()", f"{LATE}  # <<", "torch.utils.data.DataLoader(images, num_workers=2)"),
    under_the_test=main("if torch.cuda.is_available():", f"    {LATE}  # <<"),
    cpp='--- a.cu\nint main() { cudaFree(0);\nsetenv("CUDA_VISIBLE_DEVICES", "1", 1); } // <<',
)
def test_late_variable_is_reported(tmp_path, program):
    assert assert_reports_marks(tmp_path, too_late, program)


@cases(
    after_bare_import=main(LATE, "on_gpu()"),
    device_object=main("device = torch.device('cuda')", "torch.manual_seed(1)", LATE),
    for_a_program=main("on_gpu()", LATE, "subprocess.run(['train'])"),
    for_a_spawned_child=main("on_gpu()", LATE, "mp.get_context('spawn').Process(target=on_gpu).start()"),
    for_each_child=main(
        "for gpu in range(torch.cuda.device_count()):",
        "    os.environ['CUDA_VISIBLE_DEVICES'] = str(gpu)",
        "    mp.Process(target=on_gpu).start()",
    ),
    in_a_copy=main("on_gpu()", "env = os.environ.copy()", "env['CUDA_VISIBLE_DEVICES'] = '1'"),
    restored=main(
        "old = os.environ.get('CUDA_VISIBLE_DEVICES')", "on_gpu()", "os.environ['CUDA_VISIBLE_DEVICES'] = old"
    ),
    same_again=main(LATE, "on_gpu()", LATE),
    other_branch=main("if fast:", "    on_gpu()", "else:", f"    {LATE}"),
    only_read=main("on_gpu()", "print(os.environ['CUDA_VISIBLE_DEVICES'])"),
    guarded_import=f"""
        import os, model
        {LATE}
        --- model.py
        import torch
        if __name__ == "__main__":
            torch.cuda.init()
    """,
)
def test_late_variable_is_quiet(tmp_path, program):
    assert assert_reports_marks(tmp_path, too_late, program) == []
