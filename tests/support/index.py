"""A package index on loopback, of small wheels whose libraries are built with gcc."""

import base64
import hashlib
import http.server
import os
import platform
import re
import struct
import threading
import zipfile
from pathlib import Path
from urllib.parse import quote, unquote

from support.cli import gpudoctor
from support.elves import library
from support.wheels import machine

TAG = f"py3-none-manylinux_2_17_{platform.machine()}"


def fatbin(*codes):
    """One fatbin, with an empty image for each of `sm_80`, `compute_80` and so on. PTX is of CUDA 12.8."""
    entries = b""
    for code in codes:
        kind, sm = code.split("_")
        entry = struct.pack(
            "<H2xIQ8xHHI8xQ", *((2, 64, 0, 7, 1) if kind == "sm" else (1, 64, 0, 7, 8)), int(sm), 0
        )
        entries += entry.ljust(64, b"\0")
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def kernels(folder, *codes, cuda=12, before=0, names=()):
    """A library that names CUDA's runtime, with `before` random bytes in front of its fatbins."""
    content = ",".join(map(str, fatbin(*codes) * 4))
    source = f'__attribute__((section(".nv_fatbin"))) const unsigned char code[] = {{{content}}};\n'
    named = "".join(f'"{each}\\0"' for each in (f"libcudart.so.{cuda}" if cuda else "", *names))
    source += f"const char names[] = {named};"
    made = library(folder / "built/kernels.so", source).read_bytes()
    return made[:4096] + os.urandom(before) + made[4096:] if before else made


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _send(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.index.sent += len(content)
            self.wfile.write(content)

    def do_GET(self):
        index = self.server.index
        login = f"Basic {base64.b64encode(index.login.encode()).decode()}"
        if index.status == "hang":
            index.closed.wait(30)
        elif index.status:
            self._send(index.status)
        elif index.login and self.headers["Authorization"] != login:
            self._send(401)
        elif not (path := index.root / unquote(self.path).strip("/")).exists():
            self._send(404)
        elif path.is_dir():
            self._send(200, index.page(path), Content_Type="text/html")
        else:
            self._file(path.read_bytes())

    do_HEAD = do_CONNECT = do_GET

    def _file(self, content):
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not self.server.index.serves_ranges:
            return self._send(200, content)
        if not asked:
            return self._send(200, content, Accept_Ranges="bytes")
        start = int(asked[1]) if asked[1] else max(len(content) - int(asked[2]), 0)
        part = content[start : int(asked[2]) + 1 if asked[1] and asked[2] else None]
        return self._send(206, part, Content_Range=f"bytes {start}-{start + len(part) - 1}/{len(content)}")


class Index:
    """`status` makes it answer everything so, or `hang`. `sent` counts the bytes of its answers."""

    def __init__(self, root):
        self.root, self.sent, self.status, self.login, self.serves_ranges = Path(root), 0, None, "", True
        self.closed = threading.Event()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.index, self._server.handle_error = self, lambda *_: None
        self.address = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.address}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def page(self, folder):
        """With each wheel's metadata beside it, as PyPI has."""
        names = sorted(each.name for each in folder.iterdir() if each.suffix != ".metadata")
        link = '<a href="{}" data-core-metadata="{}">{}</a>\n'
        links = (link.format(quote(each), str(each.endswith(".whl")).lower(), each) for each in names)
        return "".join(links).encode()

    def add(self, name, version, files=None, *, requires=(), extras=(), tag=None, under="simple"):
        """A wheel of these files, which is pure Python unless one is a library."""
        module = name.replace("-", "_")
        files = files or {f"{module}/__init__.py": ""}
        tag = tag or (TAG if any(".so" in each for each in files) else "py3-none-any")
        info = f"{module}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        metadata += "".join(f"Provides-Extra: {each}\n" for each in extras)
        metadata += "".join(f"Requires-Dist: {each}\n" for each in requires)
        files = {
            **files,
            f"{info}/METADATA": metadata,
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
        }
        path = self.root / under / name / f"{module}-{version}-{tag}.whl"
        path.parent.mkdir(parents=True, exist_ok=True)
        rows = [f"{info}/RECORD,,"]
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
            for member, content in files.items():
                content = content.encode() if isinstance(content, str) else content
                wheel.writestr(member, content)
                digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
                rows.append(f"{member},sha256={digest},{len(content)}")
            wheel.writestr(f"{info}/RECORD", "\n".join(rows))
        Path(f"{path}.metadata").write_text(metadata)
        return path

    def add_kernels(self, name, version, *codes, cuda=12, before=0, names=(), **more):
        """A GPU package that holds its own copy of CUDA's runtime."""
        module = name.replace("-", "_")
        files = {
            f"{module}/__init__.py": "",
            f"{module}/_C.so": kernels(self.root, *codes, cuda=cuda, before=before, names=names),
            f"{module}/libcudart.so.{cuda}": library(self.root / "built/empty.so").read_bytes(),
        }
        return self.add(name, version, files, **more)

    def add_torch(self, version, cuda, *codes, **more):
        """With no `cuda`, a build for the CPU."""
        files = {
            "torch/__init__.py": "",
            "torch/version.py": f"__version__ = '{version}'\ncuda = {cuda!r}\n",
            "torch/lib/libtorch_cpu.so": library(self.root / "built/empty.so").read_bytes(),
        }
        if cuda:
            files["torch/lib/libtorch_cuda.so"] = kernels(self.root, *codes, cuda=0)
        return self.add("torch", version, files, **more)

    def environment(self, changes=None):
        """In which pip and uv know this index alone."""
        cleared = dict.fromkeys(name for name in os.environ if re.match(r"(?i)pip_|uv_|\w+_proxy", name))
        own = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": self.url,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "PIP_RETRIES": "0",
            "UV_DEFAULT_INDEX": self.url,
            "UV_CACHE_DIR": self.root / "cache",
            "UV_HTTP_RETRIES": "0",
            "GPUDOCTOR_TORCH_INDEX": f"{self.address}/whl",
            "VIRTUAL_ENV": None,
        }
        return machine({**cleared, **own, **(changes or {})})

    def plan(self, *args, env=None, form="json"):
        return gpudoctor("plan", *args, "--format", form, env=self.environment(env), cwd=self.root)
