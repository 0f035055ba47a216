"""Lowers tree-sitter's Python, 2 or 3, to `syntax`."""

import re
from collections.abc import Callable

from tree_sitter import Node as Tree

from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.trees import extent, for_types, number, parts, text

_CONSTANTS = {"true": True, "false": False, "none": None}
_COPIES_DICT = re.compile(r"\{\s*(\w+):\s*(?:str\()?(\w+)\)?\s+for\s+\1,\s*\2\s+in\s+[\w.]+\.items\(\)\s*\}")
_STARS = {"list_splat_pattern": 1, "dictionary_splat_pattern": 2}


def lower(tree: Tree) -> s.Node:
    if handler := _HANDLERS.get(tree.type):
        return handler(tree)
    return s.Operation(*extent(tree), "", _all(tree))


def _all(tree: Tree | None) -> list[s.Node]:
    return [lower(part) for part in parts(tree)]


def _field(tree: Tree, name: str) -> s.Node:
    child = tree.child_by_field_name(name)
    return lower(child) if child else s.Block(*extent(tree), [])


def _name(tree: Tree, field: str = "name") -> str:
    return text(tree.child_by_field_name(field))


def _inner(tree: Tree) -> s.Node:
    inner = _all(tree)
    return inner[0] if len(inner) == 1 else s.ListLiteral(*extent(tree), inner)


def _number(tree: Tree) -> s.Node:
    value = number(text(tree))
    return s.Operation(*extent(tree), "", []) if value is None else s.Literal(*extent(tree), value)


def _string(tree: Tree) -> s.Node:
    pieces: list[s.Node] = []
    for part in parts(tree):
        if part.type == "interpolation":
            pieces.append(_field(part, "expression"))
        elif part.type == "string_content":
            pieces.append(s.Literal(*extent(part), text(part)))
    if all(isinstance(piece, s.Literal) for piece in pieces):
        return s.Literal(*extent(tree), "".join(str(p.value) for p in pieces if isinstance(p, s.Literal)))
    return s.Operation(*extent(tree), "concat", pieces)


def _call(tree: Tree) -> s.Node:
    arguments = tree.child_by_field_name("arguments")
    is_generator = arguments is not None and arguments.type == "generator_expression"
    lowered = [_field(tree, "arguments")] if is_generator else _all(arguments)
    return s.Call(*extent(tree), _field(tree, "function"), lowered)


def _keyword(tree: Tree) -> s.Node:
    name = parts(tree)[0]
    return s.Pair(*extent(tree), s.Literal(*extent(name), text(name)), _field(tree, "value"))


def _operation(tree: Tree) -> s.Node:
    operator = " ".join(child.type for child in tree.children if not child.is_named)
    return s.Operation(*extent(tree), operator, _all(tree))


def _assignment(tree: Tree) -> s.Node:
    if tree.child_by_field_name("right") is None:
        return s.Block(*extent(tree), [])
    return s.Assign(*extent(tree), _field(tree, "left"), _field(tree, "right"))


def _augmented(tree: Tree) -> s.Node:
    operands = [_field(tree, "left"), _field(tree, "right")]
    value = s.Operation(*extent(tree), _name(tree, "operator").removesuffix("="), operands)
    return s.Assign(*extent(tree), operands[0], value)


def _if(tree: Tree) -> s.Node:
    otherwise: s.Node | None = None
    for clause in reversed([tree, *tree.children_by_field_name("alternative")]):
        if clause.type == "else_clause":
            otherwise = _field(clause, "body")
        else:
            test, then = _field(clause, "condition"), _field(clause, "consequence")
            otherwise = s.If(*extent(clause), test, then, otherwise)
    assert otherwise is not None
    return otherwise


def _conditional(tree: Tree) -> s.Node:
    then, test, otherwise = _all(tree)
    return s.If(*extent(tree), test, then, otherwise)


def _case(tree: Tree) -> s.Node:
    return s.If(*extent(tree), s.Block(*extent(parts(tree)[0]), []), _field(tree, "consequence"), None)


def _comprehension(tree: Tree) -> s.Node:
    if tree.type == "dictionary_comprehension" and _COPIES_DICT.fullmatch(text(tree)):
        items = _field(parts(tree)[-1], "right")
        if isinstance(items, s.Call) and isinstance(items.callee, s.Member):
            return s.Call(*extent(tree), s.Name(*extent(tree), "dict"), [items.callee.owner])
    body = _field(tree, "body")
    for clause in reversed(parts(tree)):
        if clause.type == "for_in_clause":
            body = s.Loop(*extent(tree), _field(clause, "left"), _field(clause, "right"), body)
    is_exact = tree.type != "dictionary_comprehension"
    return body if is_exact else s.Operation(*extent(tree), "", [body])


def _try(tree: Tree) -> s.Node:
    """Handlers are left out: we follow the run in which nothing is raised."""
    return s.Block(*extent(tree), [lower(part) for part in parts(tree) if "except" not in part.type])


def _with(tree: Tree) -> s.Node:
    body = _field(tree, "body")
    for item in reversed(parts(parts(tree)[0])):
        value = parts(item)[0]
        if value.type == "as_pattern":
            manager, target = _all(value)
            body = s.With(*extent(tree), manager, target, body)
        else:
            body = s.With(*extent(tree), lower(value), None, body)
    return body


def _import(tree: Tree) -> s.Node:
    package = _name(tree, "module_name")
    imports: list[s.Node] = []
    for item in tree.children_by_field_name("name"):
        name, alias = _name(item) or text(item), _name(item, "alias")
        if package:
            imports.append(s.Import(*extent(tree), package, name, alias or name))
        elif alias or "." not in name:
            imports.append(s.Import(*extent(tree), name, "", alias or name))
        else:
            top = name.partition(".")[0]
            imports += [s.Import(*extent(tree), name, "", ""), s.Import(*extent(tree), top, "", top)]
    return s.Block(*extent(tree), imports or [s.Import(*extent(tree), package, "*", "")])


def _parameter(tree: Tree) -> s.Parameter:
    named = parts(tree)[0] if tree.type.endswith("_parameter") else tree
    default = tree.child_by_field_name("value")
    return s.Parameter(text(named).lstrip("*"), default and lower(default), None, _STARS.get(named.type, 0))


def _opening(body: Tree) -> int | None:
    """The start of the first statement after the docstring."""
    for statement in parts(body):
        if statement.type != "expression_statement" or parts(statement)[0].type != "string":
            return statement.start_byte
    return None


def _function(tree: Tree) -> s.Function:
    listed = parts(tree.child_by_field_name("parameters"))
    parameters = [_parameter(each) for each in listed if not each.type.endswith("_separator")]
    body = tree.child_by_field_name("body") or tree
    if tree.type == "lambda":
        return s.Function(*extent(tree), "", parameters, lambda: s.Exit(*extent(body), lower(body)), None)
    is_async = tree.children[0].type == "async"
    return s.Function(
        *extent(tree), _name(tree), parameters, lambda: lower(body), _opening(body), is_async=is_async
    )


def _decorated(tree: Tree) -> s.Node:
    definition = _field(tree, "definition")
    if isinstance(definition, s.Function):
        definition.decorators = [_inner(part) for part in parts(tree) if part.type == "decorator"]
    return definition


def _class(tree: Tree) -> s.Node:
    bases, body = tree.child_by_field_name("superclasses"), tree.child_by_field_name("body")
    return s.Class(*extent(tree), _name(tree), _all(bases), _all(body))


_HANDLERS: dict[str, Callable[[Tree], s.Node]] = {
    "identifier": lambda t: s.Name(*extent(t), text(t)),
    "attribute": lambda t: s.Member(*extent(t), _field(t, "object"), _name(t, "attribute")),
    "subscript": lambda t: s.Index(*extent(t), _field(t, "value"), _field(t, "subscript")),
    "string": _string,
    "concatenated_string": lambda t: s.Operation(*extent(t), "concat", _all(t)),
    "call": _call,
    "keyword_argument": _keyword,
    "pair": lambda t: s.Pair(*extent(t), _field(t, "key"), _field(t, "value")),
    "dictionary": lambda t: s.DictLiteral(*extent(t), _all(t)),
    "assignment": _assignment,
    "named_expression": lambda t: s.Assign(*extent(t), _field(t, "name"), _field(t, "value")),
    "augmented_assignment": _augmented,
    "delete_statement": lambda t: s.Delete(*extent(t), _inner(t)),
    "if_statement": _if,
    "conditional_expression": _conditional,
    "case_clause": _case,
    "for_statement": lambda t: s.Loop(*extent(t), _field(t, "left"), _field(t, "right"), _field(t, "body")),
    "while_statement": lambda t: s.Loop(*extent(t), None, _field(t, "condition"), _field(t, "body")),
    "try_statement": _try,
    "with_statement": _with,
    "return_statement": lambda t: s.Exit(*extent(t), _inner(t) if parts(t) else None),
    "raise_statement": lambda t: s.Exit(*extent(t), None, raises=True),
    "decorated_definition": _decorated,
    "class_definition": _class,
    **for_types("true false none", lambda t: s.Literal(*extent(t), _CONSTANTS[t.type])),
    **for_types("integer float", _number),
    **for_types("module block", lambda t: s.Block(*extent(t), _all(t))),
    **for_types("expression_statement parenthesized_expression await as_pattern_target", _inner),
    **for_types("list_splat dictionary_splat", lambda t: s.Spread(*extent(t), _inner(t))),
    **for_types(
        "list tuple set expression_list pattern_list tuple_pattern",
        lambda t: s.ListLiteral(*extent(t), _all(t)),
    ),
    **for_types(
        "binary_operator boolean_operator unary_operator not_operator comparison_operator", _operation
    ),
    **for_types(
        "list_comprehension set_comprehension dictionary_comprehension generator_expression", _comprehension
    ),
    **for_types(
        "global_statement nonlocal_statement", lambda t: s.Nonlocal(*extent(t), [*map(text, parts(t))])
    ),
    **for_types("import_statement import_from_statement", _import),
    **for_types("function_definition lambda", _function),
}
