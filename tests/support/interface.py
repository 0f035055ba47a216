"""Describes the installed release's interface as lines of text. A later release must keep every line.

To pin a release, run this file with that release's interpreter, and save what it prints as
tests/fixtures/vN/interface.txt. It finds everything through the entry point and the public API.
"""

import inspect
import json
from importlib.metadata import entry_points
from importlib.resources import files

import click

from gpudoctor import api, testing


def commands():
    (script,) = entry_points(group="console_scripts", name="gpudoctor")
    group = inspect.getmodule(script.load()).cli
    for name in group.list_commands(None):
        for parameter in group.get_command(None, name).params:
            is_flag = isinstance(parameter, click.Option)
            for word in (*parameter.opts, *parameter.secondary_opts) if is_flag else ["ARGUMENT"]:
                yield f"command {name} {word}"
                for choice in getattr(parameter.type, "choices", ()):
                    yield f"command {name} {word} {choice}"


def _keys(schema, definitions, path):
    """Each key of a JSON schema by its path, with the type of its value."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for each in schema.get("anyOf", ()):
        yield from _keys(each, definitions, path)
    if kind := "string" if "enum" in schema else schema.get("type"):
        yield f"{path} {kind}"
    for key, each in schema.get("properties", {}).items():
        yield from _keys(each, definitions, f"{path}.{key}")
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _keys(schema[key], definitions, path + step)


def json_keys():
    for file in (files("gpudoctor") / "schemas").iterdir():
        schema = json.loads(file.read_text())
        for line in _keys(schema, schema["$defs"], file.name.removesuffix(".json")):
            yield f"json {line}"


def python_names():
    for module in (api, testing):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield f"python {path}"
            if inspect.isclass(value):
                own = set(dir(value)) - set(dir(Exception))
                yield from (f"python {path}.{each}" for each in own if not each.startswith("_"))
            if inspect.isfunction(value) or hasattr(value, "__struct_fields__"):
                for index, each in enumerate(inspect.signature(value).parameters.values()):
                    place = index if each.kind is each.POSITIONAL_OR_KEYWORD else "keyword"
                    yield f"python {path}({each.name}) {place}"


def lines():
    return sorted({*commands(), *json_keys(), *python_names()})


if __name__ == "__main__":
    print("\n".join(lines()))
