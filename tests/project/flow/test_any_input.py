"""Whatever a file holds, following it ends, raises nothing and points only at what is there."""

import json
import tempfile
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.checks.inference import ort_options
from gpudoctor.checks.project import program_order
from gpudoctor.data.ort_options import problem
from gpudoctor.project.programs.follow import follow
from gpudoctor.project.scanners.scan import scan
from gpudoctor.testing import run_check
from support.sources import findings, write

PYTHON = """\
import caffe, os, threading, torch, multiprocessing as mp, onnxruntime as ort
caffe.set_mode_gpu(); torch.cuda.set_device(n)
class W(threading.Thread):
    def run(self, *a, k=1, **b):
        with lock as l, m: self.net.forward(); x.cuda()
def f(g=False): return caffe.set_mode_gpu() if g else [f(x) for x in (f, W)]
W().start(); mp.Pool(2).map(W().run, [1]); threading.Thread(target=f, args=(False,))
os.environ["CUDA_VISIBLE_DEVICES"] = f"{1}"
ort.InferenceSession("m", providers=[("CUDAExecutionProvider", {"a": 2 ** 3, **dict(b=-1)})])
"""
CPP = """\
#define ON(x) caffe::Caffe::set_mode(x)
struct A : B { A() : t(&A::r, this) {} void r(bool b = false) { if (b) ON(GPU); n->Forward(); }
std::thread t; };
int main() { Caffe::set_mode(Caffe::GPU); cudaSetDevice(1); A a; std::vector<std::thread> v;
#pragma omp parallel
for (auto& x : v) { k<<<1, 2>>>(x[0]); v.emplace_back([=](int* p) { a.r(); }, new int(1)); }
#ifdef X
std::thread u(f, std::ref(a), b[1]);
#endif
}
"""
YAML = (
    "a: &a {use_tf32: x}\nproviders:\n  - CUDAExecutionProvider:\n      <<: *a\n      gpu_mem_limit: [!t 1]\n"
)
CUTS = st.lists(
    st.tuples(st.integers(0, 600), st.integers(0, 12), st.sampled_from(["", "(", "()", ",", "\n", "é"])),
    max_size=3,
)


@given(st.sampled_from([("a.py", PYTHON), ("a.cu", CPP), ("a.yaml", YAML)]), CUTS)
def test_damaged_files(sample, cuts):
    name, text = sample
    for start, length, filler in cuts:
        text = text[:start] + filler + text[start + length :]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text, encoding="utf-8")
        for site in follow(scan(Path(folder))).sites:
            assert text.encode()[site.at.start : site.at.end] == site.at.raw


@given(
    st.dictionaries(
        st.sampled_from(["use_tf32", "gpu_mem_limit", "arena_extend_strategy", "device_id", "use_tf23"]),
        st.one_of(
            st.booleans(), st.integers(-2, 1 << 65), st.sampled_from([2e9, "1", "on", "kSameAsRequested"])
        ),
    ),
    st.sampled_from([("a.json", json.dumps), ("a.yaml", yaml.safe_dump), ("a.py", repr)]),
)
def test_every_format_gives_the_verdict_of_the_values(options, form):
    name, dump = form
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(dump({"providers": [["CUDAExecutionProvider", options]]}))
        found = findings(Path(folder), ort_options.ort_provider_option_invalid)
    assert {each.summary for each in found} == {problem(*item) for item in options.items()} - {None}


def test_a_program_too_long_to_follow_is_said_to_be(tmp_path):
    write(tmp_path, "providers = ['CUDAExecutionProvider']\n" + "x = f(a, b, c)\n" * 8000)
    (found,) = run_check(program_order.source_not_followed, follow(scan(tmp_path)))
    assert (found.status, found.evidence[0].text) == ("note", "main.py")


def test_endless_and_enormous_programs_end(tmp_path):
    write(
        tmp_path,
        """
        from other import again
        def f(n):
            return f(n + 1) + f(n + 2)
        class A(A): pass
        size = 9 ** 9 ** 9 ** 9 + "a" * 10 ** 12
        providers = [("CUDAExecutionProvider", {"gpu_mem_limit": size, "device_id": f(again)})]
        --- other.py
        from main import again
        from other import *
        """,
    )
    assert findings(tmp_path, ort_options.ort_provider_option_invalid) == []
