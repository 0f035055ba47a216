"""Reads YAML and JSON as values, each with its place, typed as PyYAML and `json` would."""

import re

from tree_sitter import Node as Tree

from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.trees import extent, number, parts, text
from gpudoctor.project.flow.values import Constant, Entry, External, Mapping, Place, Sequence, Value, items_of
from gpudoctor.project.source import Source

_WORDS: dict[str, s.Scalar] = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("null", "~"), None),
}
_PLACEHOLDER = re.compile(r"\$[{(\w]|\{\{|^\?\?\?$|^<.*>$")
_MERGE_KEY = "<<"


class Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._anchors: dict[str, Value] = {}

    def documents(self) -> list[Value]:
        return [self._value(document) for document in parts(self.source.tree)]

    def _place(self, tree: Tree) -> Place:
        return Place(self.source, s.Block(*extent(tree), []))

    def _value(self, tree: Tree | None) -> Value:
        if tree is None:
            return External()
        if tree.type in ("block_mapping", "flow_mapping", "flow_pair"):
            return self._mapping([tree] if tree.type == "flow_pair" else parts(tree))
        if tree.type in ("block_sequence", "flow_sequence"):
            return Sequence([self._value(item) for item in parts(tree)])
        if tree.type.endswith("_scalar"):
            return self._scalar(tree)
        if tree.type == "alias":
            return self._anchors.get(text(tree)[1:], External())
        inner = parts(tree)
        value = self._value(inner[-1] if inner else None)
        self._anchors.update((text(each)[1:], value) for each in inner if each.type == "anchor")
        has_tag = any(each.type == "tag" for each in inner)
        return External() if has_tag and isinstance(value, Constant) else value

    def _mapping(self, pairs: list[Tree]) -> Mapping:
        entries: list[Entry] = []
        for pair in pairs:
            key, value = (self._value(pair.child_by_field_name(field)) for field in ("key", "value"))
            if isinstance(key, Constant) and key.value == _MERGE_KEY:
                merged = [each for each in items_of(value) or [value] if isinstance(each, Mapping)]
                entries[:0] = [entry for each in merged for entry in each.entries]
            else:
                entries.append(Entry(key, value, self._place(pair)))
        return Mapping(list({getattr(entry.key, "value", entry): entry for entry in entries}.values()))

    def _scalar(self, tree: Tree) -> Value:
        spelling = self.source.content[tree.start_byte : tree.end_byte].decode(errors="surrogateescape")
        if tree.type == "block_scalar" or _PLACEHOLDER.search(spelling.strip("\"'")):
            return External()
        if tree.type != "plain_scalar":
            return Constant(spelling[1:-1], self._place(tree))
        amount = number(spelling) if re.fullmatch(r"[-+]?\d[\d_.eE+-]*|0x[\da-fA-F]+", spelling) else None
        value = _WORDS.get(spelling.lower(), spelling) if amount is None else amount
        return Constant(value, self._place(tree))
