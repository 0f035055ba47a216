"""The environment's variables."""

from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.facts.host import Environment


def test_lists_are_split_as_the_snapshots_system_splits_them():
    windows = Environment({"PATH": r"C:\a;D:\b"}, separator=";")
    assert windows.entries("PATH") == [r"C:\a", r"D:\b"]
    linux = Environment({"PATH": "/a;b:/c", "LD_LIBRARY_PATH": "/a;/b::/c", "LD_PRELOAD": "a.so  b.so:c.so"})
    assert linux.entries("PATH") == ["/a;b", "/c"]
    assert linux.entries("LD_LIBRARY_PATH") == ["/a", "/b", "", "/c"]
    assert linux.entries("LD_PRELOAD") == ["a.so", "b.so", "c.so"]


@given(st.lists(st.text("ab/ .", min_size=1), min_size=1), st.sampled_from(":;"))
def test_a_library_path_is_split_at_either_separator(entries, separator):
    assert Environment({"LD_LIBRARY_PATH": separator.join(entries)}).entries("LD_LIBRARY_PATH") == entries
