import textwrap

import onnx
import pytest
from onnx import TensorProto, helper

from gpudoctor.checks.inference import ort_options
from gpudoctor.core.units import GIB, MIB
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.facts.target import Target
from support import projects
from support.sources import assert_patch_cures, assert_reports_marks, cases, findings, write

invalid = ort_options.ort_provider_option_invalid
HEAD = 'import onnxruntime as ort\nCUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"\n'


def script(body):
    return HEAD + textwrap.dedent(body)


def session(options, mark="  # <<"):
    return script(f'session = ort.InferenceSession("m.onnx", providers=[(CUDA, {options}), CPU]){mark}\n')


def installed(version):
    return PythonEnvironment(
        executable="python", distributions=(Distribution("onnxruntime-gpu", version, "/lib"),)
    )


def save_model(path, weight_bytes=4, branches=False):
    def graph(nodes, name, weights=()):
        output = helper.make_tensor_value_info(name, TensorProto.UINT8, None)
        return helper.make_graph(nodes, name, [], [output], weights)

    weight = helper.make_tensor("w", TensorProto.UINT8, [weight_bytes], bytes(weight_bytes), raw=True)
    side = graph([helper.make_node("Identity", ["w"], ["z"])], "z")
    node = helper.make_node("If", ["w"], ["y"], then_branch=side, else_branch=side)
    onnx.save(helper.make_model(graph([node if branches else side.node[0]], "y", [weight])), path)


@cases(
    typo=session("{'cudnn_conv_algo_serach': 'HEURISTIC'}"),
    renamed=session("{'cuda_mem_limit': 2 << 30}"),
    camel_case=session("dict(deviceId=0)"),
    enum_case=session("{'cudnn_conv_algo_search': 'heuristic'}"),
    enum_number=session("{'arena_extend_strategy': 1}"),
    bool_word=session("{'use_tf32': 'TRUE'}"),
    float_size=session("{'gpu_mem_limit': 2e9}"),
    computed_float=session("{'gpu_mem_limit': 1.5 * 1024 ** 3}"),
    size_with_unit=session("{'gpu_mem_limit': '2GB'}"),
    parallel_lists=script("""
        options = [{"use_tf23": 1}, {"anything": 1}]  # <<
        ort.InferenceSession("m.onnx", None, [CUDA, CPU], options)
    """),
    later_item=script("""
        options = {}
        providers = [(CUDA, options)]
        options["prefer_nchw"] = "1"  # <<
        ort.InferenceSession("m.onnx", providers=providers)
    """),
    updated=script("""
        options = {**{"device_id": 0}}
        options.update(enable_cuda_graphs=True)  # <<
        session.set_providers([CUDA], [options])
    """),
    in_a_class=script("""
        class Engine:
            def __init__(self, gpu):
                self.options = {"device": gpu}  # <<
            def open(self, path):
                return ort.InferenceSession(path, providers=[CUDA], provider_options=[self.options])
    """),
    other_library=script(
        "ORTModel.from_pretrained('m', provider=CUDA, provider_options={'usetf32': 0})  # <<"
    ),
    read_back=script("""
        options = session.get_provider_options()[CUDA]
        options["gpu_mem_limt"] = 1 << 30  # <<
        session.set_providers([CUDA], [{name: str(value) for name, value in options.items()}])
    """),
    yaml_telling_key="--- a.yaml\ncuda_provider_options:\n  use_tf23: 1  # <<",
    provider_name=script("ort.InferenceSession('m', providers=['CudaExecutionProvider'])  # <<"),
    never_used_here=script("PROVIDERS = [(CUDA, {'gpu_memory_limit': 1 << 30})]  # <<"),
    from_a_module=script("""
        from settings import options
        ort.InferenceSession("m.onnx", providers=[(CUDA, options())])
        --- settings.py
        def options():
            return {"arena_extend_strategy": "SameAsRequested"}  # <<
    """),
    yaml_keyed="--- a.yaml\nproviders:\n  - CUDAExecutionProvider:\n      use_tf23: yes  # <<",
    yaml_pair="--- a.yml\nproviders:\n  - [CUDAExecutionProvider, {gpu_mem_limit: 2e9}]  # <<",
    yaml_named="""
        --- a.yaml
        shared: &shared
          cudnn_conv_algo_search: Heuristic  # <<
        providers:
          - name: CUDAExecutionProvider
            options:
              <<: *shared
              device_id: 0
    """,
    yaml_without_name="--- a.yaml\nonnx:\n  threads: 4\n  cudnn_conv_algo_search: exhaustive  # <<",
)
def test_reports_and_patches(tmp_path, program):
    found = assert_reports_marks(tmp_path, invalid, program)
    assert {each.status for each in found} == {"fail"}
    assert_patch_cures(tmp_path, invalid, found)


@pytest.mark.parametrize(
    "layout",
    [
        '{"providers": [["CUDAExecutionProvider", OPTIONS], "CPUExecutionProvider"]}',
        '{"providers": ["CUDAExecutionProvider", "CPUExecutionProvider"], "provider_options": [OPTIONS, {}]}',
        '{\n\t"provider": "CUDAExecutionProvider",\n\t"provider_options": OPTIONS\n}',
        '{"providers": ["CUDAExecutionProvider"], "provider_options": {"CUDAExecutionProvider": OPTIONS}}',
        '\ufeff[{"name": "CUDAExecutionProvider", "options": OPTIONS}]',
    ],
)
def test_json(tmp_path, layout):
    write(tmp_path, layout.replace("OPTIONS", '{"prefer_nhcw": true, "gpu_mem_limit": 4e9}'), "a.json")
    found = findings(tmp_path, invalid)
    assert "did you mean prefer_nhwc?" in found[0].summary
    patched = assert_patch_cures(tmp_path, invalid, found)
    assert '{"prefer_nhwc": true, "gpu_mem_limit": 4000000000}' in patched["a.json"]


@cases(
    unheard_of=session("{'turbo': 1}"),
    misplaced=session("{'intra_op_num_threads': 4}"),
    negative=session("{'gpu_mem_limit': -1}"),
    none=session("{'device_id': None}"),
    named_constant=script("SEARCH = 'FAST'\nP = [(CUDA, {'cudnn_conv_algo_search': SEARCH})]  # <<"),
    conflict=session("{'user_compute_stream': s, 'gpu_external_alloc': a, 'gpu_external_free': f}"),
    list_for_a_tuple=script("ort.InferenceSession('m', providers=[[CUDA, {'device_id': 0}]])  # <<"),
    half_an_allocator=session("{'gpu_external_alloc': a}"),
    lengths=script(
        "ort.InferenceSession('m', providers=[CUDA, CPU], provider_options=[{'device_id': 0}])  # <<"
    ),
    bare_dict=script("ort.InferenceSession('m', providers=[CUDA], provider_options={'device_id': 0})  # <<"),
    pinned=session("{'use_tf32': 0}") + "--- requirements.txt\nonnxruntime-gpu==1.17.1",
    capped=session("{'use_tf32': 0}")
    + '--- pyproject.toml\n[project]\ndependencies = ["onnxruntime-gpu>=1.16,<1.18"]',
)
def test_reports(tmp_path, program):
    assert assert_reports_marks(tmp_path, invalid, program)


@cases(
    every_kind=session(
        "{'device_id': '0', 'gpu_mem_limit': 2 * 1024**3, 'use_tf32': False, 'prefer_nhwc': 'true', "
        "'arena_extend_strategy': 'kSameAsRequested', 'user_compute_stream': str(stream.cuda_stream)}",
        "",
    ),
    converted=session("{'gpu_mem_limit': int(2e9), 'device_id': args.gpu}", ""),
    tensorrt=script("P = [('TensorrtExecutionProvider', {'trt_fp16_enable': True}), (CUDA, {})]"),
    corrected_later=script("""
        options = {"gpu_mem_limit": None, "mine": 1}
        options["gpu_mem_limit"] = 1 << 30
        del options["mine"]
        ort.InferenceSession("m.onnx", providers=[(CUDA, options)])
    """),
    one_dict_for_each_branch=script("""
        options = {}
        if backend == "cuda":
            name = CUDA
            options["device_id"] = 0
        else:
            name = "OpenVINOExecutionProvider"
            options["device_type"] = "GPU"
        ort.InferenceSession("m.onnx", providers=[(name, options)])
    """),
    optional_value=script("""
        def load(limit=None):
            options = {}
            if limit is not None:
                options["gpu_mem_limit"] = limit
            return ort.InferenceSession("m.onnx", providers=[(CUDA, options)])
        load()
    """),
    table_about_providers=script("PACKAGES = {CUDA: {'wheel': 'onnxruntime-gpu', 'label': 'NVIDIA'}}"),
    floor_only=session("{'use_tf32': 0}", "")
    + "--- requirements.txt\nonnxruntime-gpu>=1.17\n# onnxruntime-gpu==1.16",
    version_tested=script("""
        options = {}
        if ort.__version__ >= "1.18":
            options["use_tf32"] = 0
        P = [(CUDA, options)]
        --- requirements.txt
        onnxruntime-gpu==1.17.1
    """),
    yaml_template="--- a.yaml\nCUDAExecutionProvider:\n  device_id: ${GPU}\n  use_tf32: off",
    yaml_own_settings="--- a.yaml\nprovider: CUDAExecutionProvider\nbatch: 4\ngpu_mem_limit: 2GB",
    yaml_run_options="--- a.yaml\nprovider: CUDAExecutionProvider\noptions:\n  batch: 4\n  warm_up: true",
)
def test_is_quiet(tmp_path, program):
    assert assert_reports_marks(tmp_path, invalid, program) == []


def test_judges_by_the_installed_version(tmp_path):
    write(tmp_path, session("{'use_tf32': 0, 'turbo': 1}"))
    assert (
        findings(tmp_path, invalid, installed("1.17.3"))[0].summary
        == "use_tf32 needs onnxruntime 1.18, not 1.17"
    )
    assert [each.status for each in findings(tmp_path, invalid, installed("1.18.0"))] == ["fail"]
    assert [each.status for each in findings(tmp_path, invalid, installed("9.0.0"))] == ["warn"]


@pytest.mark.parametrize(("limit", "count"), [(2 * MIB, 1), (4096, 1), (64 * MIB, 0), (0, 0)])
def test_limit_against_the_model(tmp_path, limit, count):
    save_model(tmp_path / "m.onnx", 3 * MIB)
    write(tmp_path, session({"gpu_mem_limit": limit}))
    assert len(findings(tmp_path, ort_options.ort_arena_limit_too_low)) == count


def test_limit_against_the_gpu(tmp_path):
    check, small = ort_options.ort_arena_limit_too_high, Target(memory=8 * GIB)
    found = assert_reports_marks(tmp_path, check, session("{'gpu_mem_limit': 24 << 30}"), small)
    assert findings(tmp_path, check, Target(memory=80 * GIB)) == findings(tmp_path, check) == []
    assert_patch_cures(tmp_path, check, found, small)


def test_default_search(tmp_path):
    check = ort_options.ort_conv_search_slow
    found = assert_reports_marks(tmp_path, check, session("{'cudnn_conv_algo_search': 'DEFAULT'}"))
    assert "'HEURISTIC'" in assert_patch_cures(tmp_path, check, found)["main.py"]


@cases(
    python=session("{'enable_cuda_graph': True}"),
    beside_the_script=session("{'enable_cuda_graph': '1'}")
    .replace('"m.onnx"', 'str(Path(__file__).parent / "m.onnx")')
    .replace("import", "from pathlib import Path; import"),
    yaml="--- a.yaml\nmodel: m.onnx\nproviders:\n  CUDAExecutionProvider:\n    enable_cuda_graph: true  # <<",
)
def test_graph_on_control_flow(tmp_path, program):
    check = ort_options.ort_cuda_graph_limit
    save_model(tmp_path / "m.onnx")
    write(tmp_path, program)
    assert findings(tmp_path, check) == []
    save_model(tmp_path / "m.onnx", branches=True)
    assert_patch_cures(tmp_path, check, assert_reports_marks(tmp_path, check, program))


def threaded(body):
    head = """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        def load(graph=1):
            return ort.InferenceSession("m.onnx", providers=[(CUDA, {"enable_cuda_graph": graph})])
    """
    return script(head) + textwrap.dedent(body)


@cases(
    pool=threaded("s = load()\nThreadPoolExecutor(4).map(lambda b: s.run_with_iobinding(b), bs)  # <<"),
    loop=threaded("""
        def serve(s):
            s.run(None, {})  # <<
        s = load()
        for _ in range(2):
            threading.Thread(target=serve, args=(s,)).start()
    """),
    no_graph=threaded("s = load(0)\nThreadPoolExecutor(4).submit(s.run)"),
    one_thread=threaded("s = load()\nthreading.Thread(target=s.run).start()"),
    one_for_each=threaded("ThreadPoolExecutor(4).submit(lambda: load().run(None, {}))"),
    one_made_for_each=threaded("for _ in range(2):\n    threading.Thread(target=load().run).start()"),
    locked=threaded("""
        s, turn = load(), threading.Lock()
        def serve():
            with turn:
                s.run(None, {})
        ThreadPoolExecutor(4).submit(serve)
    """),
)
def test_graph_session_in_threads(tmp_path, program):
    assert_reports_marks(tmp_path, ort_options.ort_cuda_graph_limit, program)


@pytest.mark.parametrize(
    ("name", "text", "cure"),
    [
        (
            "a.py",
            'import onnxruntime as o\no.InferenceSession("m", providers=["CUDA"])',
            "CUDAExecutionProvider",
        ),
        (
            "a.py",
            'import onnxruntime as o\no.InferenceSession("m", providers=["CUDAExecutionProvder"])',
            "Provider",
        ),
        ("a.json", '{"cuda": {"cudnn_conv_algo_serch": "HEURISTIC"}}', "search"),
        ("a.yaml", "ort:\n  arena_extend_strategy: kNextPowerOf2", "kNextPowerOfTwo"),
    ],
)
def test_a_slip_is_found_where_the_provider_is_not_rightly_named(tmp_path, name, text, cure):
    (tmp_path / name).write_text(text)
    [found] = projects.findings(tmp_path, ["ort-provider-option-invalid"])
    assert cure.encode() in found.fixes[0].edits[0].replacement
