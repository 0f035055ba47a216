"""Reads and writes the JSON files that we store, each of which says its `kind` and its `schema`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from gpudoctor.core.errors import InputError
from gpudoctor.core.files import read_limited

_MOST_DIGITS = 20
Document = TypeVar("Document")


def _integer(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        raise ValueError(f"the number {text[:_MOST_DIGITS]}… has more than {_MOST_DIGITS} digits")
    return int(text)


class Format(NamedTuple):
    """One kind of stored file. Each migration edits a document of one schema into the next, from 1 up."""

    kind: str
    size_limit: int
    migrations: tuple[Callable[[dict[str, Any]], None], ...] = ()

    @property
    def schema(self) -> int:
        return 1 + len(self.migrations)

    def load(self, path: Path, model: type[Document]) -> Document:
        return self.decode(read_limited(path, self.size_limit), str(path), model)

    def decode(self, content: bytes, name: str, model: type[Document]) -> Document:
        """A damaged file, or one of a later schema, is refused with the place of the fault."""
        try:
            document = json.loads(content, parse_int=_integer)
            kind = document.get("kind") if isinstance(document, dict) else None
            if isinstance(kind, str) and kind != self.kind:
                raise InputError(f'{name} is of the kind {kind[:40]!r}: it lacks "kind": "{self.kind}"')
            if kind != self.kind:
                raise ValueError(f'it lacks "kind": "{self.kind}"')
            if isinstance(schema := document.get("schema"), int):
                if not 1 <= schema <= self.schema:
                    raise InputError(
                        f"{name} has schema {schema}, not {self.schema}; a newer gpudoctor may read it"
                    )
                for migrate in self.migrations[schema - 1 :]:
                    migrate(document)
                    document["schema"] += 1
            return msgspec.convert(document, model, str_keys=True)
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"{name} is damaged: {error}") from None


def to_json(document: object, indent: int = 2) -> str:
    """ASCII only, so that any locale can print it and undecodable paths survive."""
    return json.dumps(msgspec.to_builtins(document, enc_hook=str), indent=indent)
