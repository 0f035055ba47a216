import subprocess
import sys
import textwrap

import pytest

from gpudoctor.checks.threads.source_threads import caffe_mode_not_set_in_thread as check
from support.cli import environment
from support.sources import assert_patch_cures, assert_reports_marks, cases, write

HEAD = """\
import caffe, threading, functools
from concurrent.futures import ThreadPoolExecutor
caffe.set_device(0)
caffe.set_mode_gpu()
net = caffe.Net("deploy.prototxt", "weights.caffemodel", caffe.TEST)
def work(image=None):
    "Runs the net."
    return net.forward()
"""


def script(body):
    return HEAD + textwrap.dedent(body)


FAULTY = cases(
    thread=script("threading.Thread(target=work).start()  # <<"),
    positional_target=script("threading.Thread(None, work).start()  # <<"),
    timer=script("threading.Timer(1, work, [3]).start()  # <<"),
    lambda_target=script("threading.Thread(target=lambda: net.forward()).start()  # <<"),
    partial=script("threading.Thread(target=functools.partial(work, 1)).start()  # <<"),
    listed=script("""
        threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]  # <<
        for thread in threads:
            thread.start()
    """),
    executor=script("""
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(work, n) for n in range(9)]  # <<
    """),
    thread_pool=script("""
        from multiprocessing.pool import ThreadPool
        ThreadPool(4).map(work, range(9))  # <<
    """),
    dummy_pool=script("""
        from multiprocessing.dummy import Pool
        Pool(4).apply_async(work, (1,))  # <<
    """),
    asyncio=script("""
        import asyncio
        async def serve():
            await asyncio.get_running_loop().run_in_executor(None, work, 1)  # <<
    """),
    python_2=script("""
        import thread
        print "starting"
        thread.start_new_thread(work, (1,))  # <<
    """),
    ros=script("""
        import rospy
        rospy.Subscriber("camera", Image, work)  # <<
    """),
    flask=script("""
        import flask
        app = flask.Flask(__name__)
        @app.route("/")
        def index():
            return work()
        if __name__ == "__main__":
            app.run()  # <<
    """),
    own_launcher=script("""
        def background(function, *args):
            thread = threading.Thread(target=function, args=args)  # <<
            thread.start()
        background(work, 1)
    """),
    set_after_forward=script("""
        def late():
            net.forward()
            caffe.set_mode_gpu()
        threading.Thread(target=late).start()  # <<
    """),
    device_alone=script("""
        def half():
            caffe.set_device(0)
            net.forward()
        threading.Thread(target=half).start()  # <<
    """),
    set_in_a_comment=script("""
        def forgetful():
            # caffe.set_mode_gpu()
            print("caffe.set_mode_gpu()")
            net.forward()
        threading.Thread(target=forgetful).start()  # <<
    """),
    initializer_without_it=script("""
        def greet():
            print("hello")
        ThreadPoolExecutor(2, initializer=greet).submit(work)  # <<
    """),
    **{
        f"flag_{name}": script(f"""
            def guarded(image, set_up=False):
                if set_up:
                    caffe.set_mode_gpu()
                net.forward()
            threading.Thread(target=guarded, {passed}).start()  # <<
        """)
        for name, passed in {
            "positional": "args=(1, False)",
            "keyword": "args=[1], kwargs={'set_up': False}",
            "default": "args=(1,)",
        }.items()
    },
    subclass="""
        import caffe
        from threading import Thread
        class Worker(Thread):
            def __init__(self, gpu):
                super(Worker, self).__init__()
                caffe.set_device(gpu)
                caffe.set_mode_gpu()
                self.gpu = gpu
                self.net = caffe.Classifier("a", "b")
                self.frame = None
            def run(self):
                while True:
                    if self.frame is not None:
                        self.net.predict([self.frame])
            def feed(self, frame):
                self.frame = frame
        Worker(1).start()  # <<
    """,
    library_class="""
        import caffe as cf, threading
        class Detector(object):
            def __init__(self, gpu):
                cf.set_mode_gpu()
                cf.set_device(gpu)
                self.solver = cf.SGDSolver("s")
            def start(self):
                threading.Thread(target=self._loop).start()  # <<
            def _loop(self):
                self.solver.step(1)
    """,
    device_from_arguments="""
        import argparse, threading
        import caffe

        def work(net):
            net.forward()

        def main():
            args = argparse.ArgumentParser().parse_args()
            if args.gpu >= 0:
                caffe.set_device(args.gpu)
                caffe.set_mode_gpu()
            else:
                caffe.set_mode_cpu()
            threading.Thread(target=work, args=(caffe.Net("a", 1),)).start()  # <<
        main()
    """,
    mode_but_not_device="""
        import caffe, threading
        GPU = 1
        caffe.set_device(GPU)
        caffe.set_mode_gpu()
        def work(net):
            caffe.set_mode_gpu()
            net.forward()
        threading.Thread(target=work, args=(load(),)).start()  # <<
    """,
    across_files="""
        import threading
        from app import gpu
        from app.model import Model
        gpu.set_up()
        model = Model()
        threading.Thread(target=model.detect).start()  # <<
        --- app/__init__.py
        --- app/gpu.py
        from caffe import set_mode_gpu, set_device
        def set_up(device=0):
            set_device(device)
            set_mode_gpu()
        --- app/model.py
        import caffe
        from .steps import infer
        class Model:
            def __init__(self):
                self.net = caffe.Net("a", 1)
            def detect(self):
                return infer(self.net)
        --- app/steps.py
        def infer(net):
            return net.forward_all()
    """,
    one_of_two_workers=script("""
        def good():
            caffe.set_mode_gpu()
            work()
        for target in (good, work):
            threading.Thread(target=target).start()  # <<
    """),
    joblib=script("""
        from joblib import Parallel, delayed
        Parallel(n_jobs=2, prefer="threads")(delayed(work)(image) for image in images)  # <<
    """),
    threading_server=script("""
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                work()
        ThreadingHTTPServer(("", 8000), Handler).serve_forever()  # <<
    """),
    device_chosen_in_another_file="""
        import sys, threading, caffe, worker
        caffe.set_device(int(sys.argv[1]))
        caffe.set_mode_gpu()
        threading.Thread(target=worker.run, args=(load(),)).start()  # <<
        --- worker.py
        def run(net):
            net.forward()
    """,
    unseen_detect=script("""
        from fast_rcnn.test import im_detect
        def detect():
            im_detect(net, image)
        threading.Thread(target=detect).start()  # <<
    """),
    named_in_a_comment_only=script("""
        # Not yet tried on NVCaffe.
        threading.Thread(target=work).start()  # <<
    """),
)


@FAULTY
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_reports_and_patches(tmp_path, program, newline):
    assert_patch_cures(tmp_path, check, assert_reports_marks(tmp_path, check, program, newline=newline))


@cases(
    bound_method=script("ThreadPoolExecutor(2).submit(net.forward)  # <<"),
    set_only_in_a_worker="""
        import caffe, threading
        def set_up():
            caffe.set_mode_gpu()
        threading.Thread(target=set_up).start()
        caffe.Net("a", 1).forward()  # <<
    """,
)
def test_advises_where_it_cannot_patch(tmp_path, program):
    (found,) = assert_reports_marks(tmp_path, check, program)
    assert found.fixes[0].grade == "manual"


@cases(
    no_thread=script("work()"),
    worker_sets_it=script("""
        def good():
            caffe.set_mode_gpu()
            work()
        threading.Thread(target=good).start()
    """),
    through_helper=script("""
        def prepare(on_gpu):
            if not on_gpu:
                return
            caffe.set_mode_gpu()
        def good():
            prepare(True)
            work()
        threading.Thread(target=good).start()
    """),
    flag_unknown=script("""
        def good(flag):
            if flag:
                caffe.set_mode_gpu()
            work()
        threading.Thread(target=good, args=(options.gpu,)).start()
        threading.Thread(target=good, args=(True,)).start()
        good(False)
    """),
    flag_skips_the_net_too=script("""
        def good(flag):
            if flag:
                caffe.set_mode_gpu()
                work()
        threading.Thread(target=good, args=(False,)).start()
    """),
    once_for_each_thread=script("""
        local = threading.local()
        def good():
            if not getattr(local, "ready", False):
                caffe.set_mode_gpu()
                local.ready = True
            work()
        ThreadPoolExecutor(4).submit(good)
    """),
    decorator=script("""
        def on_gpu(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                caffe.set_mode_gpu()
                return function(*args, **kwargs)
            return wrapper
        @on_gpu
        def good():
            work()
        threading.Thread(target=good).start()
    """),
    context_manager=script("""
        import contextlib
        @contextlib.contextmanager
        def gpu():
            caffe.set_mode_gpu()
            yield
        def good():
            with gpu():
                work()
        threading.Thread(target=good).start()
    """),
    executor_initializer=script("ThreadPoolExecutor(4, initializer=caffe.set_mode_gpu).map(work, [1])"),
    pool_initializer=script("""
        from multiprocessing.pool import ThreadPool
        def init(gpu):
            caffe.set_device(gpu)
            caffe.set_mode_gpu()
        ThreadPool(4, init, (0,)).map(work, [1])
    """),
    one_worker_set_up_first=script("""
        pool = ThreadPoolExecutor(max_workers=1)
        pool.submit(caffe.set_mode_gpu)
        pool.submit(work)
    """),
    cpu_on_purpose=script("""
        def good():
            caffe.set_mode_cpu()
            work()
        threading.Thread(target=good).start()
    """),
    thread_only_loads=script("""
        def load():
            net.blobs["data"].data[...] = caffe.io.load_image("a.png")
            faces = cascade.detectMultiScale(1)
        threading.Thread(target=load).start()
        work()
    """),
    run_not_started=script("""
        class Worker(threading.Thread):
            def run(self):
                work()
        Worker().run()
    """),
    base_class_sets_it=script("""
        class GpuThread(threading.Thread):
            def run(self):
                getattr(caffe, "set_mode_" + mode)()
                super().run()
        GpuThread(target=work).start()
    """),
    another_forward=script("import turtle\nthreading.Thread(target=turtle.forward).start()"),
    called_not_passed=script("threading.Thread(target=work()).start()"),
    another_net=script("""
        import cv2
        other = cv2.dnn.readNetFromCaffe("a", "b")
        threading.Thread(target=lambda: other.forward()).start()
    """),
    single_threaded_flask=script("""
        import flask
        app = flask.Flask(__name__)
        app.route("/")(work)
        app.run(threaded=False)
    """),
    never_on_the_gpu="""
        import caffe, threading
        caffe.set_mode_cpu()
        net = caffe.Net("a", 1)
        threading.Thread(target=lambda: net.forward()).start()
        --- train.py
        import caffe
        caffe.set_mode_gpu()
    """,
    vendored_fork=script("""
        threading.Thread(target=work).start()
        --- caffe/include/caffe/common.hpp
        class Caffe { enum Brew { CPU, GPU }; static Brew mode_; };
    """),
    fork_submodule=script("""
        threading.Thread(target=work).start()
        --- .gitmodules
        [submodule "caffe"]
        url = https://github.com/tidsp/caffe-jacinto.git
    """),
    fork_image=script("""
        threading.Thread(target=work).start()
        --- Dockerfile
        FROM nvcr.io/nvidia/caffe:20.03-py3
    """),
)
def test_is_quiet(tmp_path, program):
    assert assert_reports_marks(tmp_path, check, program) == []


def test_patch_sets_the_device_then_the_mode_after_the_docstring(tmp_path):
    program = script("threading.Thread(target=work).start()  # <<").replace("device(0)", "device(2)")
    patched = assert_patch_cures(tmp_path, check, assert_reports_marks(tmp_path, check, program))
    assert 'net."\n    caffe.set_device(2)\n    caffe.set_mode_gpu()\n    return' in patched["main.py"]


RECORDING_CAFFE = """
    import threading
    state = threading.local()
    def set_device(device): state.device = device
    def set_mode_gpu(): state.mode = "gpu"
    class Net:
        def forward(self): print(getattr(state, "mode", "cpu"), getattr(state, "device", 0))
"""
MAIN = """
import sys, threading, caffe
{worker}
def main(options):
    if options:
        caffe.set_device(int(options[0]))
        caffe.set_mode_gpu()
    threading.Thread(target=run, args=(caffe.Net(),)).start()  # <<
main(sys.argv[1:])
--- worker.py
def run(net):
    net.forward()
"""


@pytest.mark.parametrize("worker", ["from worker import run", "def run(net):\n    net.forward()"])
def test_patched_worker_follows_what_was_chosen_at_run_time(tmp_path, worker):
    project = tmp_path / "project"
    write(tmp_path, RECORDING_CAFFE, "caffe.py")

    def run(*options):
        env = environment({"PYTHONPATH": tmp_path})
        return subprocess.check_output([sys.executable, project / "main.py", *options], env=env).split()

    found = assert_reports_marks(project, check, MAIN.format(worker=worker))
    assert run("2") == [b"cpu", b"0"]
    assert_patch_cures(project, check, found)
    assert (run("2"), run()) == ([b"gpu", b"2"], [b"cpu", b"0"])
