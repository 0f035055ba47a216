"""What the ports write, where they write it, and what they leave alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.findings import Location
from gpudoctor.data import rewrites
from gpudoctor.project.ports.patterns import match_at, parse
from support.edits import write
from support.fixing import assert_edits_are_sound
from support.projects import assert_becomes, findings, fixed

APIS = ["cuda-api-removed", "torch-thc-headers-removed", "torch-api-removed", "project-file-skipped"]
CONTEXT = "#include <ATen/cuda/CUDAContext.h>\n"
CREATE = "#include <cuda.h>\nvoid f() { cuCtxCreate(&c, 0, d); }\n"
SHIM = "#define cuCtxCreate(c, f, d) mine(c, f, d)\n"


def ported(root, text, name="a.cu"):
    return fixed(root, {name: text}, APIS, cuda=(13, 0))[name].decode()


def statuses(root, files):
    return {each.location.path: each.status for each in findings(write(root, files), APIS, cuda=(13, 0))}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "#include <THC/THC.h>\nextern THCState *state;\n"
            "void f() { THCudaCheck(wait(THCState_getCurrentStream(state))); }\n",
            f"{CONTEXT}void f() {{ AT_CUDA_CHECK(wait(at::cuda::getCurrentCUDAStream().stream())); }}\n",
        ),
        (f"{CONTEXT}#include <THC/THC.h>\n#include <THC/THCGeneral.h>\nint x;\n", f"{CONTEXT}int x;\n"),
        (
            '#define RUN(x) \\\n  AT_DISPATCH_X(g(x, 1).type(), \\\n "a", [&] { h(x.type(), 2); })\n',
            '#define RUN(x) \\\n  AT_DISPATCH_X(g(x, 1).scalar_type(), \\\n "a", [&] { h(x.type(), 2); })\n',
        ),
        (
            "x = __shfl_xor(__shfl(a[i, j], 0), /* é */ 1);\n",
            "x = __shfl_xor_sync(__activemask(), __shfl_sync(__activemask(), a[i, j], 0), /* é */ 1);\n",
        ),
        (
            f"{CONTEXT}auto s = THCState_getCurrentStream(/* 状态 */ state);\n",
            f"{CONTEXT}auto s = /* 状态 */at::cuda::getCurrentCUDAStream().stream();\n",
        ),
        (
            "#ifdef DEBUG\n  cudaThreadSynchronize();\n#endif\n#define WAIT cudaThreadSynchronize()\nWAIT;\n",
            "#ifdef DEBUG\n  cudaDeviceSynchronize();\n#endif\n#define WAIT cudaDeviceSynchronize()\nWAIT;\n",
        ),
    ],
)
def test_what_is_written(tmp_path, before, after):
    assert_becomes(tmp_path, "a.cu", before, after, APIS, cuda=(13, 0))


@pytest.mark.parametrize(
    ("head", "tail"),
    [
        ("", ""),
        ("// Licence\n\n", ""),
        ("#pragma once\n", ""),
        ("#ifndef A_H\n#define A_H\n", "#endif\n"),
        ("#include <a>\n#ifdef WITH_CUDA\n", "#endif\n"),
        ("#include <a>\n", "#include <z>\n"),
    ],
)
def test_where_an_include_goes(tmp_path, head, tail):
    use = "void f() { THCudaCheck(e); }\n"
    after = head + CONTEXT + use.replace("THCudaCheck", "AT_CUDA_CHECK") + tail
    assert_becomes(tmp_path, "a.h", head + use + tail, after, APIS, cuda=(13, 0))


@pytest.mark.parametrize(
    "middle",
    [
        "#ifdef OTHER\n#include <b>\n#endif\n",
        'extern "C" {\n#include <b>\n}\n',
        "#include <b> /* runs\non */\n",
    ],
)
def test_an_include_stays_out_of_other_blocks(tmp_path, middle):
    assert ported(tmp_path, f"#include <a>\n{middle}int x = THCudaCheck(e);\n").startswith(
        f"#include <a>\n{CONTEXT}"
    )


@pytest.mark.parametrize(
    ("body", "device"),
    [
        ("cudaGetDeviceProperties(&p, id); use(@);", "id"),
        ("for (int i = 0; i < n; i++) { CHECK(cudaGetDeviceProperties(&p, i)); if (x) { use(@); } }", "i"),
        ("cudaGetDeviceProperties(&p, id); id++; use(@);", None),
        ("cudaGetDeviceProperties(&p, id); cudaGetDevice(&id); use(@);", None),
        ("cudaGetDeviceProperties(&p, next()); use(@);", None),
        ("{ int i = 1; cudaGetDeviceProperties(&p, i); } use(@);", None),
        ("for (int i = 0; i < n; i++) cudaGetDeviceProperties(&p, i); use(@);", None),
        ("cudaGetDeviceProperties(&p, 0); cudaGetDeviceProperties(&q, 1); use(@);", None),
    ],
)
def test_a_field_is_asked_of_the_same_device(tmp_path, body, device):
    text = ported(tmp_path, f"void f(int id) {{ cudaDeviceProp q, p; {body.replace('@', 'p.clockRate')} }}\n")
    assert f"use(compat_attribute(cudaDevAttrClockRate, {device or 'compat_device_of(&p)'}));" in text


def test_a_member_is_known_by_its_declaration_in_a_header(tmp_path):
    files = {
        "card.h": "struct Card { std::vector<cudaDeviceProp> all; Clock own; };\n",
        "a.cpp": '#include "card.h"\nint f(Card *c) { return c->all[i + 1].clockRate + c->own.clockRate; }\n',
    }
    text = fixed(tmp_path, files, APIS, cuda=(13, 0))["a.cpp"].decode()
    assert "compat_device_of(&c->all[i + 1])) + c->own.clockRate;" in text and "<cuda_runtime.h>" in text


@pytest.mark.parametrize(
    "text",
    [
        "void f(cudaMemLocation to) { cudaMemPrefetchAsync(p, 1, to, 0); cudaMemAdvise(p, 1, a, to); }",
        "void f() { cudaMemAdvise(p, 1, a, {cudaMemLocationTypeHost, 0}); }",
        "void f() { cudaStreamUpdateCaptureDependencies(s, n, nullptr, 1); }",
        "void f() { atomicAdd((double *)p, 1.0); mine.cudaThreadExit(); other::cudaThreadExit(); }",
        "int texture; bool b = texture < 3; GLuint surface;",
        "#ifndef AT_CHECK\n#define AT_CHECK TORCH_CHECK\n#endif\nvoid f() { AT_CHECK(x); }",
        "#if __has_include(<nvToolsExt.h>)\n#include <nvToolsExt.h>\n#endif",
    ],
)
def test_what_is_left_alone(tmp_path, text):
    assert_becomes(tmp_path, "a.cu", f"{text}\n", None, APIS, cuda=(13, 0))


@pytest.mark.parametrize(
    ("condition", "use_fails", "definition_fails"),
    [
        ("#if __CUDA_ARCH__ >= 300", True, True),
        ("#ifdef __CUDA_ARCH__", True, True),
        ("#if (__CUDA_ARCH__ < 600)", False, True),
        ("#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600", False, False),
        ("#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 600\n#else", False, False),
    ],
)
def test_code_is_compiled_for_the_gpu_and_for_the_host(tmp_path, condition, use_fails, definition_fails):
    texts = {
        "use.cu": "int x = __shfl(1, 0);",
        "own.cu": "__device__ double atomicAdd(double *a, double v) {}",
    }
    found = statuses(tmp_path, {name: f"{condition}\n{text}\n#endif\n" for name, text in texts.items()})
    assert ("use.cu" in found, "own.cu" in found) == (use_fails, definition_fails)


@pytest.mark.parametrize(
    "before", ["#define N 16\n", "#define N \\\n 16\r\n\r\n", "#pragma unroll\n", "#else\n"]
)
def test_a_directive_is_no_part_of_what_follows(tmp_path, before):
    text = ported(tmp_path, f"{before}texture<float> t;\nvoid f() {{\n{before}cudaThreadExit(); }}\n")
    assert "COMPAT_REFERENCE texture<float> t;" in text and "cudaDeviceReset(); }" in text


def test_a_state_that_is_still_passed_around_stays(tmp_path):
    text = ported(tmp_path, "extern THCState *state;\nvoid g(THCState *s);\nvoid f() { g(state); }\n")
    assert "struct THCState;" in text and "\nstatic THCState *state;\n" in text


@pytest.mark.parametrize(
    ("files", "is_excused"),
    [
        ({"other/compat.h": SHIM}, False),
        ({"lib/compat.h": SHIM, "a.cu": f'#include "compat.h"\n{CREATE}'}, True),
        ({"compat.h": SHIM, "all.cu": '#include "compat.h"\n#include "a.cu"\n'}, True),
        ({"compat.h": SHIM, "Makefile": "a:\n\tnvcc -include ./compat.h a.cu\n"}, True),
        ({"Makefile": "a:\n\tnvcc -DcuCtxCreate=mine a.cu\n"}, True),
    ],
)
def test_a_shim_excuses_only_the_files_that_see_it(tmp_path, files, is_excused):
    assert statuses(tmp_path, {"a.cu": CREATE} | files) == ({} if is_excused else {"a.cu": "fail"})


def test_a_file_that_no_build_names_only_warns(tmp_path):
    files = {"a.cu": '#include "b.h"\n', "b.h": CREATE, "old/unused.cu": CREATE}
    named = {"Makefile": "a.o: a.cu\n\tnvcc -c $<\n"}
    assert statuses(tmp_path, files | named) == {"b.h": "fail", "old/unused.cu": "warn"}
    listed = {"Makefile": "a.o: $(wildcard */*.cu) a.cu\n\tnvcc -c $<\n"}
    assert statuses(tmp_path, listed) == {"b.h": "fail", "old/unused.cu": "fail"}


@pytest.mark.parametrize(
    "owner",
    ["template <int N> __device__ int vote(bool b) { return __ballot(b); }", "#define vote(b) __ballot(b)"],
)
def test_code_that_nothing_uses_only_warns(tmp_path, owner):
    launch = "void run() { k<<<1, 1>>>(); }\n"
    assert statuses(tmp_path, {"a.cu": f"{launch}{owner}\n"}) == {"a.cu": "warn"}
    assert statuses(tmp_path, {"b.cu": "__global__ void k() { vote(true); }\n"}) == {"a.cu": "fail"}


@pytest.mark.parametrize(
    "text", ["#define UNUSED(x) THCudaCheck(x)\n", "void f() {\n#ifdef OPTION\nTHCudaCheck(e);\n#endif\n}\n"]
)
def test_no_include_is_added_for_code_that_may_not_be_compiled(tmp_path, text):
    (found,) = findings(write(tmp_path, {"a.cpp": text}), APIS, cuda=(13, 0))
    assert (found.status, [(each.summary, each.edits) for each in found.fixes]) == (
        "warn",
        [("Use AT_CUDA_CHECK", ())],
    )


@pytest.mark.slow
def test_text_that_only_looks_like_code_is_given_up_on(tmp_path):
    assert statuses(tmp_path, {"a.cu": "texture<>" * 500_000}) == {"a.cu": "note"}


def test_code_for_luas_torch_is_left_alone(tmp_path):
    use = "void f(THCState *state) { THCudaCheck(e); }\n"
    files = {"init.cpp": "#include <luaT.h>\n", "lua.cu": use, "python.cu": f"#include <ATen/ATen.h>\n{use}"}
    assert statuses(tmp_path, files) == {"python.cu": "fail"}


def test_warp_intrinsics_go_with_the_gpu_before_cuda_13(tmp_path):
    write(tmp_path, {"a.cu": "__global__ void k() { __shfl(1, 0); }\n"})
    assert findings(tmp_path, APIS, cuda=(12, 4), arch=(61,)) == []
    (found,) = findings(tmp_path, APIS, cuda=(12, 4), arch=(80,))
    assert (found.status, found.summary) == ("warn", "__shfl cannot be built for sm_70 or later")


def test_without_unsafe_a_line_gets_its_safe_part(tmp_path):
    write(tmp_path, {"a.cu": "void f() { cudaThreadExit(); __any(x); }\n"})
    changed = assert_edits_are_sound(tmp_path, findings(tmp_path, APIS, cuda=(13, 0)), unsafe=False)
    assert changed == {"a.cu": b"void f() { cudaDeviceReset(); __any(x); }\n"}


def test_where_there_is_no_port_the_line_says_so(tmp_path):
    write(tmp_path, {"a.cu": "\nvoid f() { cusparseScsrmv(h); }\n"})
    (found,) = findings(tmp_path, APIS, cuda=(13, 0))
    assert found.location == Location("a.cu", 2)
    assert [each.summary for each in found.fixes] == ["There is no mechanical port. Call cusparseSpMV"]


def test_a_generated_file_is_skipped_with_a_note(tmp_path):
    assert statuses(tmp_path, {"a.cu": "x = __any(y);\n" * 2001}) == {"a.cu": "note"}


PIECES = [
    *"(){}[],;<>.*&#\"'\\ \n",
    "->",
    "::",
    "//",
    "/*",
    "*/",
    "x",
    "state",
    "#define A ",
    "#if X\n",
    "#endif\n",
]
EXAMPLES = [row.example for row in rewrites.load() if row.example]
NAMES = [row.name for row in rewrites.load()]


@given(st.lists(st.sampled_from(PIECES) | st.sampled_from(NAMES) | st.sampled_from(EXAMPLES), max_size=25))
def test_any_text_gives_edits_that_apply_and_undo(tmp_path_factory, pieces):
    root = write(tmp_path_factory.mktemp("any"), {"a.cu": " ".join(pieces)})
    assert_edits_are_sound(root, findings(root, APIS, cuda=(13, 0)))


ARGUMENTS = st.recursive(
    st.sampled_from(["a", "1", "b->c", '""']),
    lambda inner: st.builds(
        str.format, st.sampled_from(["g({}, {})", "{}[{}]", "[&] {{ {}; {}; }}"]), inner, inner
    ),
    max_leaves=6,
)


@given(ARGUMENTS, st.lists(ARGUMENTS, min_size=1, max_size=3), st.sampled_from(["", " ", "\r\n", " \\\n"]))
def test_holes_hold_exactly_their_arguments(first, others, gap):
    rest = ", ".join(others)
    code = f"f{gap}({gap}{first},{gap}{rest}{gap}) + 1".encode()
    match = match_at(parse("f($first, $rest...)"), code, 0)
    assert {name: code[slice(*span)].decode() for name, span in match.holes.items()} == {
        "first": first,
        "rest": rest,
    }
    assert code[match.end :] == b" + 1"
