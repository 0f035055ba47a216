import subprocess
import textwrap

import pytest

from gpudoctor.checks.threads.source_threads import caffe_mode_not_set_in_thread as check
from support.caffe import HEADER
from support.sources import assert_patch_cures, assert_reports_marks, cases
from support.tools import program as find_program

HEAD = """\
#include <caffe/caffe.hpp>
using namespace caffe;
Net<float> net;
void work() {
  net.Forward();
}
"""
STANDARD = "".join(f"#include <{name}>\n" for name in ("functional", "future", "memory", "thread", "vector"))


def program(main, before=""):
    return f"""{HEAD}{textwrap.dedent(before)}
int main(int argc, char** argv) {{
  Caffe::SetDevice(0);
  Caffe::set_mode(Caffe::GPU);
{textwrap.dedent(main)}
}}
"""


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    """Caffe's header, and the standard ones compiled once."""
    folder = tmp_path_factory.mktemp("include")
    (folder / "caffe").mkdir()
    (folder / "caffe/caffe.hpp").write_text(HEADER)
    (folder / "standard.h").write_text(STANDARD)
    subprocess.run([find_program("g++"), "-fopenmp", folder / "standard.h"], check=True)
    return folder


@cases(
    thread=program("std::thread t(work);  // <<"),
    braces=program("std::thread t{work};  // <<"),
    temporary=program("std::thread(&work).detach();  // <<"),
    on_the_heap=program("auto t = std::make_unique<std::thread>(work);  // <<"),
    lambda_inline=program("std::thread t([&] { net.Forward(); });  // <<"),
    lambda_named=program("""
        auto job = [&](int n) {
            net.Forward();
        };
        auto done = std::async(std::launch::async, job, 1);  // <<
    """),
    vector=program("""
        std::vector<std::thread> threads;
        for (int i = 0; i < 4; ++i) threads.emplace_back(work);  // <<
    """),
    reference=program(
        "std::thread t(infer, std::ref(net));  // <<",
        "static void infer(Net<float>& n) { n.Forward(); }",
    ),
    pthread=program(
        "pthread_t t; pthread_create(&t, NULL, entry, (void*)&net);  // <<",
        "void* entry(void* p) { static_cast<Net<float>*>(p)->Forward(); return NULL; }",
    ),
    functor=program(
        "Job job; std::thread t(job);  // <<",
        "struct Job { void operator()() const { work(); } };",
    ),
    bound_method=program(
        "Detector d; std::thread t(std::bind(&Detector::Run, &d, 3));  // <<",
        """
        class Detector {
         public:
          Detector() { net_.reset(new Net<float>()); }
          void Run(int frames);
         private:
          std::shared_ptr<Net<float> > net_;
        };
        void Detector::Run(int frames)
        {
        \tnet_->Forward();
        }
        """,
    ),
    member_thread=program(
        "Camera camera; camera.Start();",
        """
        struct Camera {
          Camera() : running_(false) {}
          void Start() { thread_ = std::thread(&Camera::Loop, this); running_ = true; }  // <<
          void Loop() { while (true) { if (running_) work(); } }
          bool running_;
          std::thread thread_;
        };
        """,
    ),
    own_pool=program(
        "ThreadPool pool; pool.enqueue([] { work(); });  // <<",
        "struct ThreadPool { template <class F> void enqueue(F&& f) {} };",
    ),
    openmp=program("""
        #pragma omp parallel for  // <<
        for (int i = 0; i < 4; ++i) {
          net.Forward();
        }
    """),
    flag_false=program(
        "guarded(false); std::thread t(guarded, false);  // <<",
        "void guarded(bool set_up) { if (set_up) { Caffe::set_mode(Caffe::GPU); } work(); }",
    ),
    flag_through_caller=program(
        "launch(false);",
        """
        void guarded(bool set_up) { if (set_up) Caffe::set_mode(Caffe::GPU); work(); }
        void launch(bool set_up) { std::thread t(guarded, set_up); }  // <<
        """,
    ),
    device_from_arguments="""
        #include <caffe/caffe.hpp>
        void work(caffe::Net<float>* net) {
          net->Forward();
        }
        int main(int argc, char** argv) {
          int gpu = argc - 1;
        #ifdef CPU_ONLY
          caffe::Caffe::set_mode(caffe::Caffe::CPU);
        #else
          caffe::Caffe::SetDevice(gpu);
          caffe::Caffe::set_mode(caffe::Caffe::GPU);
        #endif
          caffe::Net<float> net;
          std::thread t(work, &net);  // <<
        }
    """,
    unseen_wrapper="""
        #include "caffe_api.h"
        void demo(bool in_worker) {
          if (in_worker) {
            CaffeApi::set_mode(true, 0, 1234);
          }
          // The detector runs here.
        }
        int main() {
          CaffeApi::set_mode(true, 0, 1234);
          std::thread t(demo, false);  // <<
        }
        --- caffe_api.h
        struct CaffeApi { static void set_mode(bool gpu, int device, unsigned seed); };
    """,
    unseen_wrapper_and_detector="""
        struct CaffeApi { static void set_mode(bool gpu, int device, unsigned seed); };
        namespace yolo { void detect(int); }
        void demo() { yolo::detect(1); }
        int main() {
          CaffeApi::set_mode(true, 0, 1234);
          std::thread t(demo);  // <<
        }
    """,
    across_files="""
        #include "engine.h"
        int main() {
          app::Engine engine(1);
          std::thread t([&engine]() { engine.classify(); });  // <<
        }
        --- engine.h
        #include <caffe/caffe.hpp>
        namespace app {
        class Engine { public: explicit Engine(int gpu); void classify();
         private: int gpu_; caffe::Net<float>* net_; };
        }
        --- engine.cpp
        #include "engine.h"
        namespace app {
        using caffe::Caffe;
        Engine::Engine(int gpu) : gpu_(gpu) { Caffe::SetDevice(gpu_); Caffe::set_mode(Caffe::GPU); }
        void Engine::classify() {
          net_->Forward();
        }
        }
    """,
)
@pytest.mark.slow
def test_reports_and_patches(tmp_path, headers, program):
    found = assert_reports_marks(tmp_path, check, program, first="main.cpp", newline="\r\n")
    patched = assert_patch_cures(tmp_path, check, found)
    compiler = [find_program("g++"), "-fopenmp", "-fsyntax-only", f"-I{headers}", "-include", "standard.h"]
    subprocess.run([*compiler, *patched], cwd=tmp_path, check=True)


@cases(
    boost=program("boost::thread t(boost::bind(&work));  // <<"),
    windows=program(
        "CreateThread(NULL, 0, entry, NULL, 0, NULL);  // <<", "DWORD WINAPI entry(LPVOID p) { work(); }"
    ),
    flag_in_a_struct=program(
        "Job job = {&net, false}; pthread_t t; pthread_create(&t, 0, entry, &job);  // <<",
        """
        struct Job { Net<float>* net; bool set_up; };
        void* entry(void* p) { Job* job = (Job*)p; if (job->set_up) Caffe::set_mode(Caffe::GPU); work(); }
        """,
    ),
    started_by_constructor=program(
        "Camera camera;",
        """
        struct Camera {
          Camera() : thread_(&Camera::Run, this) {}  // <<
          void Run() { work(); }
          std::thread thread_;
        };
        """,
    ),
    namespaces=program(
        "std::thread a(good::run);\nstd::thread b(bad::run);  // <<",
        """
        namespace good { void run() { Caffe::set_mode(Caffe::GPU); work(); } }
        namespace bad { void run() { work(); } }
        """,
    ),
    default_in_a_prototype=program(
        "std::thread t([] { guarded(); });  // <<",
        """
        void guarded(bool set_up = false);
        void guarded(bool set_up) { if (set_up) Caffe::set_mode(Caffe::GPU); work(); }
        """,
    ),
    boost_group=program("boost::thread_group group; group.create_thread(work);  // <<"),
    asio=program("boost::asio::thread_pool pool(4); boost::asio::post(pool, work);  // <<"),
    using_namespace=program("using namespace std; thread t(work);  // <<"),
    method_of_the_net=program("std::thread t(&Net<float>::Forward, &net);  // <<"),
    bvlc_in_the_tree=program("std::thread t(work);  // <<")
    + "--- src/caffe/common.cpp\nstatic boost::thread_specific_ptr<Caffe> mode_(Brew());",
    thread_local_mode=program("std::thread t(work);  // <<")
    + "--- common.cpp\nthread_local Caffe::Brew Caffe::mode_ = Caffe::CPU;",
    no_main="""
        #include <caffe/caffe.hpp>
        Tracker::Tracker() { Caffe::set_mode(Caffe::GPU); }
        void Tracker::Loop() { net_->ForwardPrefilled(); }
        void Tracker::Start() { worker_.reset(new std::thread(&Tracker::Loop, this)); }  // <<
    """,
)
def test_reports(tmp_path, program):
    assert assert_reports_marks(tmp_path, check, program, first="main.cpp")


@cases(
    no_thread=program("work();"),
    worker_sets_it=program("std::thread t([] { Caffe::set_mode(Caffe::GPU); work(); });"),
    flag_true=program(
        "guarded(false); std::thread t(guarded, true);",
        "void guarded(bool set_up) { if (set_up) Caffe::set_mode(Caffe::GPU); work(); }",
    ),
    wrapper=program("std::thread t([] { CaffeApi::set_mode(true, 0, 1); work(); });"),
    mode_handed_over=program(
        "std::thread t(entry, Caffe::mode());",
        "void entry(Caffe::Brew mode) { Caffe::set_mode(mode); work(); }",
    ),
    scope_guard=program(
        "std::thread t([] { OnGpu guard; work(); });",
        "struct OnGpu { OnGpu() { Caffe::set_mode(Caffe::GPU); } };",
    ),
    once_for_each_thread=program(
        "std::thread t(good);",
        """
        thread_local bool ready = false;
        void good() { if (!ready) { Caffe::set_mode(Caffe::GPU); ready = true; } work(); }
        """,
    ),
    macro=program(
        "std::thread t([] { ON_CARD(); work(); });", "#define ON_CARD() Caffe::set_mode(Caffe::GPU)"
    ),
    deferred=program("std::async(std::launch::deferred, work).get();"),
    pool_threads_set_it=program(
        "ThreadPool pool(4); pool.enqueue(work);",
        """
        class ThreadPool {
          ThreadPool(int n) { while (n--) workers.emplace_back([this] { Caffe::set_mode(Caffe::GPU); }); }
          template <class F> void enqueue(F f) { tasks.push(f); }
          std::vector<std::thread> workers;
        };
        """,
    ),
    pool_initializer=program("ThreadPool pool(4, [] { Caffe::set_mode(Caffe::GPU); }); pool.enqueue(work);"),
    thread_only_logs=program('std::thread t([] { puts("net.Forward()"); }); work();'),
    helper_in_another_file=program("std::thread t([] { start_card(); work(); });", "void start_card();")
    + "--- card.cpp\nvoid start_card() { caffe::Caffe::set_mode(caffe::Caffe::GPU); }",
    jacinto=program("std::thread t(work);")
    + "--- src/caffe/common.cpp\nCaffe::Brew Caffe::mode_ = Caffe::GPU;",
)
def test_is_quiet(tmp_path, program):
    assert assert_reports_marks(tmp_path, check, program, first="main.cpp") == []
