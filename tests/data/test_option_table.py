"""The table of provider options, against the parser in the real onnxruntime-gpu wheel."""

import json
import subprocess

from gpudoctor.binaries import symbols
from gpudoctor.binaries.elf import read_elf
from gpudoctor.core.units import parse_version
from gpudoctor.data import table
from gpudoctor.data.ort_options import problem
from support.cli import environment
from support.elves import library
from support.tools import tool

VALUES = [
    0,
    1,
    True,
    "false",
    "TRUE",
    "yes",
    2,
    65,
    -1,
    2e9,
    "+5",
    "0x10",
    "2GB",
    "",
    None,
    4096,
    1 << 21,
    1 << 64,
]
# The provider reads its options before it first asks for a GPU, which these stand-ins then refuse.
BODIES = {
    "cudaGetErrorString": 'const char* %s(void) { return "no GPU"; }',
    "cudaGetDeviceCount": "int %s(int* count) { *count = 1 << 30; return 0; }",
}
TRIAL = """
import json, sys, onnxruntime
from onnx import helper as h
onnxruntime.set_default_logger_severity(4)
x, y = (h.make_tensor_value_info(name, 1, [1]) for name in "xy")
graph = h.make_graph([h.make_node("Relu", ["x"], ["y"])], "g", [x], [y])
model = h.make_model(graph, ir_version=8, opset_imports=[h.make_opsetid("", 13)]).SerializeToString()

def accepts(name, value):
    providers = [("CUDAExecutionProvider", {name: value})]
    try:
        onnxruntime.InferenceSession(model, providers=providers, enable_fallback=0)
    except Exception as error:
        return "cudaSetDevice" in str(error)

print(json.dumps([onnxruntime.__version__, [accepts(*pair) for pair in json.load(sys.stdin)]]))
"""


def stand_in_for_cuda(provider, folder):
    for name in (name for name in provider.needed if name.startswith("libcu")):
        wanted = [each.name for each in symbols.imports(provider) if (each.file or "libcuda.so.1") == name]
        bodies = [
            BODIES.get(each, "int %s(void) { return 100; }") % each for each in wanted if "cu" in each[:4]
        ]
        (folder / "versions").write_text(f"{name} {{ global: *; }};")
        library(folder / name, "\n".join(bodies), f"-Wl,--version-script={folder}/versions")


def test_table_agrees_with_the_real_provider(tmp_path):
    wheel = tool("onnxruntime-gpu")
    (provider,) = wheel.glob("lib/python*/site-packages/onnxruntime/capi/libonnxruntime_providers_cuda.so")
    stand_in_for_cuda(read_elf(provider), tmp_path)
    known = table("ort_options")
    pairs = [
        (name, value) for name, spec in known["options"].items() for value in VALUES + spec.get("values", [])
    ]
    pairs += [(name, 1) for name in known["misplaced"]]
    env = environment({"LD_LIBRARY_PATH": tmp_path, "ORT_DISABLE_TELEMETRY": 1})
    output = subprocess.check_output(
        [wheel / "bin/python", "-c", TRIAL], input=json.dumps(pairs), env=env, text=True
    )
    version, accepted = json.loads(output.splitlines()[-1])
    verdicts = zip(pairs, accepted, strict=True)
    assert [
        (*pair, real) for pair, real in verdicts if real != (not problem(*pair, parse_version(version)))
    ] == []
