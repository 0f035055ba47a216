"""The CMake reader, against CMake."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.findings import Location
from support.builds import by_name, doubt, meaning, read
from support.projects import as_saved
from support.toolchains import Machine
from support.tools import program

HEAD = "cmake_minimum_required(VERSION 3.18)\nproject(p VERSION 1.2 LANGUAGES C CXX CUDA)\n"
PROJECT = {
    "CMakeLists.txt": HEAD
    + """
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_STANDARD 14)
set(CMAKE_CUDA_ARCHITECTURES 80)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(Helpers)
option(FAST "" ON)  # (a comment
#[[ add_definitions(-DNO) ]]
if(FAST AND NOT (WIN32 OR CMAKE_SYSTEM_NAME MATCHES "^Dar"))
  string(APPEND CMAKE_CUDA_FLAGS " --use_fast_math -Xcompiler=-Wall")
elseif(UNIX)
  add_definitions(-DNO)
endif()
include_directories(include)
add_definitions(-DTOP=${PROJECT_VERSION_MINOR})
add_subdirectory(lib)
file(GLOB_RECURSE SOURCES src/*.cu src/*.cpp)
list(FILTER SOURCES EXCLUDE REGEX "skip")
program(NAME app SOURCES ${SOURCES} c.c)
foreach(n RANGE 1 3)
  if(n EQUAL 2)
    continue()
  endif()
  define(app N${n})
endforeach()
set_source_files_properties(c.c PROPERTIES COMPILE_DEFINITIONS "ONE;TWO=2")
target_compile_options(app PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda -DONLY> "SHELL:-D SPLIT")
""",
    "cmake/Helpers.cmake": """
function(program)
  cmake_parse_arguments(ARG "" "NAME" "SOURCES" ${ARGN})
  add_executable(${ARG_NAME} ${ARG_SOURCES})
  target_link_libraries(${ARG_NAME} PRIVATE p::outer)
endfunction()
macro(define target)
  target_compile_definitions(${target} PRIVATE ${ARGN} TEXT="a b")
endmacro()
""",
    "lib/CMakeLists.txt": """
add_library(inner INTERFACE)
target_compile_definitions(inner INTERFACE INNER)
add_library(outer STATIC outer.cu)
add_library(p::outer ALIAS outer)
target_link_libraries(outer PUBLIC inner)
target_include_directories(outer PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}> PRIVATE own)
target_compile_definitions(outer PRIVATE HIDDEN INTERFACE FOR_USERS)
set_target_properties(outer PROPERTIES CUDA_STANDARD 11 CUDA_SEPARABLE_COMPILATION ON)
""",
    **dict.fromkeys(("c.c", "src/a.cu", "src/deep/b.cpp", "src/skip.cu", "lib/outer.cu"), ""),
}


@pytest.mark.slow
def test_reads_what_cmake_exports(tmp_path):
    machine = Machine(tmp_path)
    machine.use("cuda-13")
    mine = by_name(read(machine.project, PROJECT))
    done = machine.run("cmake -B build -DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert done.returncode == 0, done.stdout
    name = "build/compile_commands.json"
    real = by_name(read(machine.project, {name: (machine.project / name).read_bytes()}))
    assert len(real) == 4 and not any(map(doubt, mine.values()))
    assert {name: meaning(each) for name, each in mine.items()} == {
        name: meaning(each) for name, each in real.items()
    }


def test_the_way_a_file_is_saved_and_the_folder_s_name_change_nothing(tmp_path):
    root = tmp_path / "проект [1], 2"
    saved = [{"CMakeLists.txt": content} for content, _ in as_saved(PROJECT["CMakeLists.txt"])]
    first, *others = (by_name(read(root, PROJECT | each)) for each in saved)
    assert len(first) == 4 and others == [first, first]
    assert first["lib/outer.cu"].origin == Location("lib/CMakeLists.txt", 4)


def test_find_cuda_gives_nvcc_its_own_flags_and_the_host_s(tmp_path):
    text = """project(p)
option(USE_CUDA "" OFF)
if(USE_CUDA)
  find_package(CUDA)
  set(CMAKE_CXX_FLAGS "-std=c++11 -Wall")
  set(CUDA_NVCC_FLAGS "${CUDA_NVCC_FLAGS} -O3 -DV=${CUDA_VERSION_MAJOR}")
  cuda_include_directories(inc)
  cuda_add_library(k k.cu h.cpp OPTIONS -arch=sm_35)
endif()
"""
    units = by_name(read(tmp_path, {"CMakeLists.txt": text}))
    _, folders, macros, others = meaning(units["k.cu"])
    assert folders == {"/cuda/include", str(tmp_path / "inc")} and ("-D", "V=12") in macros
    assert others == {"-O3", "-std=c++11", "-Wall"} and "-arch=sm_35" in units["k.cu"].flags
    assert meaning(units["h.cpp"])[1] == {"/cuda/include"}


def test_find_cuda_gets_include_folders_from_libraries_too(tmp_path):
    text = "project(p)\nfind_package(CUDA)\nfind_package(OpenCV REQUIRED)\ncuda_add_executable(k k.cu)\n"
    (unit,) = read(tmp_path, {"CMakeLists.txt": f"{text}target_link_libraries(k ${{OpenCV_LIBS}})\n"}).units
    assert doubt(unit)


@pytest.mark.parametrize(
    ("text", "has_doubt"),
    [
        ("find_package(OpenCV REQUIRED)", False),
        ("find_package(OpenCV)\ninclude_directories(${OpenCV_INCLUDE_DIRS})", True),
        ("find_package(PythonLibs REQUIRED)\ninclude_directories(${PYTHON_INCLUDE_DIRS})", True),
        ("find_package(Boost)\ntarget_link_libraries(a Boost::headers)", True),
        ("find_package(CUDAToolkit)\ntarget_link_libraries(a CUDA::cublas Threads::Threads m)", False),
        ("check_include_file(x.h HAVE_X)\nif(NOT HAVE_X)\nadd_definitions(-DNO_X)\nendif()", True),
        ("check_include_file(x.h HAVE_X)\nif(WIN32 AND HAVE_X)\nadd_definitions(-DX)\nendif()", False),
        ("execute_process(COMMAND touch ran OUTPUT_VARIABLE F)\nset(CMAKE_CUDA_FLAGS ${F})", True),
        ("from_a_package(a)", True),
    ],
)
def test_what_only_cmake_could_find_out_is_a_doubt(tmp_path, text, has_doubt):
    reading = read(tmp_path, {"CMakeLists.txt": f"{HEAD}add_executable(a a.cu)\n{text}\n"})
    assert bool(doubt(reading.units[0])) == has_doubt
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "add_subdirectory(.)",
        "function(f)\nf()\nendfunction()\nf()",
        "foreach(i RANGE 999999999)\nendforeach()",
        "set(A x)\n" + "set(A ${A}${A})\n" * 80,
        "if(1)\n" * 5000,
    ],
)
def test_a_script_without_end_stops_at_a_limit(tmp_path, text):
    assert not read(tmp_path, {"CMakeLists.txt": text}, steps=20_000).is_whole


OPERANDS = st.sampled_from([
    "A", "B", "C", "1", "OFF", '"A"', "${A}", "DEFINED B", "DEFINED C", "A STREQUAL x", 'A STREQUAL "B"',
    "N LESS 10", "N VERSION_GREATER 2.10", 'A MATCHES "^x+$"', "x IN_LIST A",
])  # fmt: skip
CONDITIONS = st.recursive(
    OPERANDS,
    lambda inner: (
        st.builds("NOT ({})".format, inner)
        | st.builds("{} {} {}".format, inner, st.sampled_from(["AND", "OR"]), inner)
    ),
    max_leaves=5,
)


@given(CONDITIONS)
def test_conditions_agree_with_cmake(tmp_path_factory, condition):
    root = tmp_path_factory.mktemp("if")
    text = (
        f"cmake_minimum_required(VERSION 3.18)\nset(A x)\nset(B 0)\nset(N 2.9)\nif({condition})\n%s\nendif()"
    )
    (root / "real.cmake").write_text(text % "message(yes)")
    real = subprocess.run([program("cmake"), "-P", root / "real.cmake"], capture_output=True, check=True)
    assert bool(read(root, {"CMakeLists.txt": text % "add_library(a a.c)"}).units) == (
        real.stderr == b"yes\n"
    )
