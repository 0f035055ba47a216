"""A file of each kind that pins PyPI's torch 2.1.0."""

CU118 = "https://download.pytorch.org/whl/cu118"
CU128 = "https://download.pytorch.org/whl/cu128"
_WHEEL = "torch-2.1.0-cp311-cp311-manylinux1_x86_64.whl"
_URL = f"https://files.pythonhosted.org/packages/00/{_WHEEL}"

SAMPLES = {
    "requirements.txt": "# The model\ntqdm\ntorch==2.1.0  # tested\n",
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = [\n  "torch==2.1.0",\n]\n',
    "poetry/pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "2.1.0"\n',
    "environment.yml": "name: app\ndependencies:\n  - python=3.11\n  - pip:\n      - torch==2.1.0\n",
    "Dockerfile": "FROM python:3.11\nRUN pip install --no-cache-dir \\\n    torch==2.1.0 tqdm\n",
    "uv.lock": f"""version = 1

[[package]]
name = "torch"
version = "2.1.0"
source = {{ registry = "https://pypi.org/simple" }}
wheels = [
    {{ url = "{_URL}", hash = "sha256:00" }},
]
""",
    "pylock.toml": f"""lock-version = "1.0"

[[packages]]
name = "torch"
version = "2.1.0"
wheels = [{{ url = "{_URL}", hashes = {{ sha256 = "00" }} }}]
""",
    "poetry.lock": f"""[[package]]
name = "torch"
version = "2.1.0"
groups = ["main"]
files = [
    {{file = "{_WHEEL}", hash = "sha256:00"}},
]
""",
}
