"""Stored files' schemas."""

import json

import pytest
from msgspec import Struct

from gpudoctor import api
from gpudoctor.core.stored import Format


def test_each_kind_of_file_migrates_from_its_own_schemas():
    class Note(Struct):
        schema: int
        steps: list[int]

    later = Format("note", 100, (lambda note: note["steps"].append(2), lambda note: note["steps"].append(3)))
    for schema, steps in ((1, [2, 3]), (2, [3]), (3, [])):
        content = json.dumps({"kind": "note", "schema": schema, "steps": []}).encode()
        assert later.decode(content, "n.json", Note) == Note(3, steps)
    with pytest.raises(api.InputError, match="a newer gpudoctor"):
        Format("note", 100).decode(content, "n.json", Note)
