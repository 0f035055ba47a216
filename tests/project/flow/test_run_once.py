"""A setter that runs once for the process leaves later threads unset."""

from gpudoctor.checks.threads.source_threads import caffe_mode_not_set_in_thread as check
from support.sources import assert_patch_cures, assert_reports_marks, cases

PYTHON = """
import caffe, threading
done = False
def prepare():
    global done
    if not done:
        caffe.set_mode_gpu()
        done = True
def work():
    prepare()
    net.forward()
net = caffe.Net("a", caffe.TEST)
"""
CPP = """
--- main.cpp
#include <caffe/caffe.hpp>
void prepare() { %s }
void work(caffe::Net<float>* net) { prepare(); net->Forward(); }
int main() { prepare(); std::thread thread(work, nullptr); }  // %s
"""
SET = "caffe::Caffe::set_mode(caffe::Caffe::GPU);"


@cases(
    flag=PYTHON + "prepare()\nthreading.Thread(target=work).start()  # <<",
    static=CPP % (f"static bool done = false; if (done) return; {SET} done = true;", "<<"),
    call_once=CPP % (f"std::call_once(once, [] {{ {SET} }});", "<<"),
)
def test_a_later_thread_is_reported(tmp_path, program):
    assert_patch_cures(tmp_path, check, assert_reports_marks(tmp_path, check, program))


@cases(
    first_to_call=PYTHON + "threading.Thread(target=work).start()",
    per_thread=CPP % (f"static thread_local bool done = false; if (!done) {{ {SET} done = true; }}", ""),
    local=CPP % (f"bool done = false; if (!done) {{ {SET} done = true; }}", ""),
)
def test_a_thread_that_reaches_the_setter_is_not(tmp_path, program):
    assert_reports_marks(tmp_path, check, program)
