"""Lowers tree-sitter's C++ to `syntax`. Pointers, references and casts all stand for their object."""

import re
from collections.abc import Callable, Iterator

from tree_sitter import Node as Tree

from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.trees import extent, for_types, number, parts, text
from gpudoctor.project.source import Source

KERNEL_LAUNCH = "launch__"

_CUDA_SYNTAX = re.compile(rb"<<<[^;<]{3,400}?>>>|__(?:global|device|host|shared|constant|forceinline)__")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_WRAPPED = re.compile(r"(?:\w+::)*(\w+)\s*<\s*(?:const\s+)?([\w:]+)")
_POINTERS = {"shared_ptr", "unique_ptr", "scoped_ptr", "auto_ptr", "optional", "atomic"}
_CONTAINERS = {"vector", "list", "deque", "array", "queue", "ptr_vector"}
_TRANSPARENT = re.compile(r"\w+_cast|(?:std|boost)\.(?:c?ref|move|forward|mem_fn|function)|shared_from_this")
_CONSTANTS = {"true": True, "false": False, "nullptr": None, "NULL": None}
_OPERATORS = {"&&": "and", "||": "or", "!": "not", "/": "//"}
_PARALLEL = re.compile(r"#\s*pragma\s+omp\s+parallel\b")
_RELEVANT_MACRO = re.compile(r"set_mode|SetDevice|Forward")
_CPU_ONLY = "CPU_ONLY"


def definitions(source: Source) -> list[s.Node]:
    """A file's functions, classes and variables, out of their namespaces."""

    def as_cpp(match: re.Match[bytes]) -> bytes:
        return (f".{KERNEL_LAUNCH}".encode() if match[0].startswith(b"<") else b"").ljust(len(match[0]))

    return list(_definitions(Source(source.path, "cpp", _CUDA_SYNTAX.sub(as_cpp, source.content)).tree, ""))


def _definitions(tree: Tree, owner: str) -> Iterator[s.Node]:
    for part in parts(tree):
        if part.type == "function_definition" and _function_declarator(part):
            yield _function(part, owner)
        elif part.type in ("class_specifier", "struct_specifier") and part.child_by_field_name("body"):
            yield from _class(part)
        elif part.type == "namespace_definition":
            yield from _namespace(part)
        elif part.type in ("declaration", "field_declaration"):
            yield from _variables(part, in_function=False)
        elif part.type == "preproc_function_def" and _RELEVANT_MACRO.search(_text(part, "value")):
            yield _macro(part)
        elif part.type == "preproc_def" and (value := number(_text(part, "value").strip())) is not None:
            literal = s.Literal(*extent(part), value)
            yield s.Declare(*extent(part), _text(part, "name"), s.TypeName(""), None, literal)
        else:
            yield from _definitions(part, owner)


def _namespace(tree: Tree) -> Iterator[s.Node]:
    for node in _definitions(tree, ""):
        if isinstance(node, s.Function) and not node.namespace:
            node.namespace = _text(tree, "name").rpartition(":")[2]
        yield node


def _macro(tree: Tree) -> s.Function:
    """A macro as a function. Its body is parsed at its own offsets."""
    body = parts(tree)[-1]
    code = b"void f(){".rjust(body.start_byte) + (body.text or b"").replace(b"\\", b" ") + b";}"
    parameters = [s.Parameter(text(each)) for each in parts(tree.child_by_field_name("parameters"))]

    def lowered() -> s.Node:
        return _field(parts(Source("", "cpp", code).tree)[0], "body")

    return s.Function(*extent(tree), _text(tree, "name"), parameters, lowered, None)


def _class(tree: Tree) -> Iterator[s.Node]:
    name = _dotted(_text(tree, "name")).rpartition(".")[2]
    members = list(_definitions(tree.child_by_field_name("body") or tree, name))
    clause = next((part for part in parts(tree) if part.type == "base_class_clause"), None)
    bases = [_name(base) for base in parts(clause) if base.type != "access_specifier"]
    yield s.Class(*extent(tree), name, bases, [each for each in members if isinstance(each, s.Declare)])
    yield from (each for each in members if not isinstance(each, s.Declare))


def lower(tree: Tree) -> s.Node:
    if handler := _HANDLERS.get(tree.type):
        return handler(tree)
    return s.Operation(*extent(tree), "", _all(tree))


def _all(tree: Tree | None) -> list[s.Node]:
    return [lower(part) for part in parts(tree)]


def _field(tree: Tree, name: str) -> s.Node:
    child = tree.child_by_field_name(name)
    return lower(child) if child else s.Block(*extent(tree), [])


def _text(tree: Tree, field: str) -> str:
    return text(tree.child_by_field_name(field))


def _last(tree: Tree) -> s.Node:
    return lower(parts(tree)[-1]) if parts(tree) else s.Block(*extent(tree), [])


def _dotted(spelling: str) -> str:
    count = 1
    while count:
        spelling, count = _TEMPLATE_ARGUMENTS.subn("", spelling)
    return "".join(spelling.split()).replace("::", ".").lstrip(".")


def _name(tree: Tree) -> s.Node:
    name = _dotted(text(tree))
    if name in _CONSTANTS:
        return s.Literal(*extent(tree), _CONSTANTS[name])
    return s.Name(*extent(tree), name)


def _type(spelling: str, declarator: str = "") -> s.TypeName:
    pointer, many = declarator.startswith(("*", "&")), declarator.endswith("]")
    while (match := _WRAPPED.match(spelling)) and match[1] in _POINTERS | _CONTAINERS:
        pointer, many = pointer or match[1] in _POINTERS, many or match[1] in _CONTAINERS
        spelling = spelling[match.start(2) :]
    name = re.match(r"(?:struct\s+)?([\w:]*)", spelling)
    return s.TypeName(_dotted(name[1]) if name else "", pointer, many)


def _nested(declarator: Tree | None) -> Iterator[Tree]:
    """A declarator and those inside it, down to the name."""
    while declarator:
        yield declarator
        if not declarator.type.endswith("_declarator"):
            return
        declarator = declarator.child_by_field_name("declarator") or next(iter(parts(declarator)), None)


def _function_declarator(tree: Tree) -> Tree | None:
    nested = _nested(tree.child_by_field_name("declarator"))
    return next((each for each in nested if each.type.endswith("function_declarator")), None)


def _parameter(tree: Tree) -> s.Parameter:
    nested = list(_nested(tree.child_by_field_name("declarator")))
    default = tree.child_by_field_name("default_value")
    kind = _type(_text(tree, "type"), _text(tree, "declarator"))
    return s.Parameter(text(nested[-1]) if nested else "", default and lower(default), kind)


def _function(tree: Tree, owner: str = "") -> s.Function:
    declarator, body = _function_declarator(tree), tree.child_by_field_name("body")
    listed = parts(declarator.child_by_field_name("parameters")) if declarator else []
    full_name = _text(declarator, "declarator") if declarator and tree.type != "lambda_expression" else ""
    qualifier, _, name = _dotted(full_name).rpartition(".")
    owner = qualifier.rpartition(".")[2] or owner

    def lowered() -> s.Node:
        lists = [part for part in parts(tree) if part.type == "field_initializer_list"]
        members = [member for each in lists for member in parts(each)]
        return s.Block(*extent(tree), [*map(_initializer, members), _field(tree, "body")])

    opening = body.start_byte + 1 if body and body.type == "compound_statement" else None
    parameters = [_parameter(each) for each in listed if text(each) != "void"]
    return s.Function(*extent(tree), name, parameters, lowered, opening, owner)


def _initializer(tree: Tree) -> s.Node:
    return s.Declare(*extent(tree), _dotted(text(parts(tree)[0])), None, _all(parts(tree)[-1]))


def _misread_argument(tree: Tree) -> s.Node:
    """The grammar takes `thread t(work, ref(net))` for the declaration of a function."""
    head, rest = tree.child_by_field_name("type"), tree.child_by_field_name("declarator")
    if head is None:
        return s.Block(*extent(tree), [])
    if rest is None or rest.type == "abstract_array_declarator":
        return _name(head) if rest is None else s.Index(*extent(tree), _name(head), _field(rest, "size"))
    inner = parts(rest.child_by_field_name("parameters"))
    return _called(tree, head, [_misread_argument(each) for each in inner])


def _variables(tree: Tree, in_function: bool = True) -> Iterator[s.Node]:
    for declarator in tree.children_by_field_name("declarator"):
        nested = list(_nested(declarator))
        bare = nested[1] if declarator.type == "init_declarator" else declarator
        declared = s.Declare(*extent(tree), _dotted(text(nested[-1])), _type(_text(tree, "type"), text(bare)))
        value = declarator.child_by_field_name("value") or tree.child_by_field_name("default_value")
        if declarator.type == "function_declarator":
            listed = parts(declarator.child_by_field_name("parameters"))
            if not in_function:
                if listed and listed[-1].type == "optional_parameter_declaration":
                    yield s.Prototype(*extent(tree), declared.name, [_parameter(each) for each in listed])
                continue
            declared.arguments = [_misread_argument(each) for each in listed]
        elif value and value.type in ("argument_list", "initializer_list"):
            declared.arguments = _all(value)
        elif value:
            declared.value = lower(value)
        yield declared


def _called(tree: Tree, callee: Tree, arguments: list[s.Node]) -> s.Node:
    function = lower(callee)
    if isinstance(function, s.Member) and function.name == "reset" and len(arguments) == 1:
        return s.Assign(*extent(tree), function.owner, arguments[0])
    if isinstance(function, s.Member) and function.name in ("get", "c_str", "load") and not arguments:
        return function.owner
    if isinstance(function, s.Name):
        wrapped = _WRAPPED.match(text(callee))
        if wrapped and wrapped[1] in ("make_shared", "make_unique"):
            function.name = _dotted(wrapped[2])
        elif _TRANSPARENT.fullmatch(function.name) or (wrapped and wrapped[1] in _POINTERS):
            return arguments[0] if arguments else s.Name(*extent(tree), "this")
    return s.Call(*extent(tree), function, arguments)


def _construction(tree: Tree) -> s.Node:
    arguments = tree.child_by_field_name("arguments") or tree.child_by_field_name("value")
    return s.Call(*extent(tree), s.Name(*extent(tree), _type(_text(tree, "type")).name), _all(arguments))


def _operation(tree: Tree) -> s.Node:
    operator = _text(tree, "operator")
    return s.Operation(*extent(tree), _OPERATORS.get(operator, operator), _all(tree))


def _assignment(tree: Tree) -> s.Node:
    target = lower(parts(tree)[0])
    value = _last(tree) if _text(tree, "operator") == "=" else s.Operation(*extent(tree), "", _all(tree))
    return s.Assign(*extent(tree), target, value)


def _block(tree: Tree, statements: list[Tree] | None = None) -> s.Node:
    lowered: list[s.Node] = []
    pragma = None
    for statement in parts(tree) if statements is None else statements:
        if statement.type == "preproc_call":
            pragma = statement if _PARALLEL.match(text(statement)) else pragma
        else:
            lowered.append(_parallel(pragma, statement) if pragma else lower(statement))
            pragma = None
    return s.Block(*extent(tree), lowered)


def _parallel(pragma: Tree, statement: Tree) -> s.Node:
    body = statement.child_by_field_name("body") or statement
    opening = body.start_byte + 1 if body.type == "compound_statement" else None
    region = s.Function(*extent(statement), "", [], lambda: lower(body), opening)
    return s.Parallel(pragma.start_byte, pragma.start_byte + len((pragma.text or b"").rstrip()), region)


def _if(tree: Tree) -> s.Node:
    otherwise = _field(tree, "alternative")
    return s.If(*extent(tree), _field(tree, "condition"), _field(tree, "consequence"), otherwise)


def _preprocessor_if(tree: Tree) -> s.Node:
    """Both sides are followed, unless the test is a number or asks for a build without the GPU."""
    header, *rest = parts(tree)
    alternative = tree.child_by_field_name("alternative")
    test = lower(header) if header.type == "number_literal" else s.Block(*extent(header), [])
    if text(header) == _CPU_ONLY:
        test = s.Literal(*extent(header), tree.children[0].type == "#ifndef")
    then = _block(tree, [each for each in rest if each != alternative])
    return s.If(*extent(tree), test, then, alternative and lower(alternative))


def _loop(tree: Tree) -> s.Node:
    if tree.type == "for_range_loop":
        name = s.Name(*extent(tree), _text(tree, "declarator").lstrip("&* "))
        declared = s.Declare(*extent(tree), name.name, s.TypeName(""))
        loop = s.Loop(*extent(tree), name, _field(tree, "right"), _field(tree, "body"))
        return s.Block(*extent(tree), [declared, loop])
    body = s.Block(*extent(tree), [_field(tree, "body"), _field(tree, "update")])
    loop = s.Loop(*extent(tree), None, _field(tree, "condition"), body)
    return s.Block(*extent(tree), [_field(tree, "initializer"), loop])


def _number(tree: Tree) -> s.Node:
    value = number(text(tree))
    return s.Block(*extent(tree), []) if value is None else s.Literal(*extent(tree), value)


_HANDLERS: dict[str, Callable[[Tree], s.Node]] = {
    "number_literal": _number,
    "string_literal": lambda t: s.Literal(*extent(t), text(t).partition('"')[2][:-1]),
    "field_expression": lambda t: s.Member(*extent(t), _field(t, "argument"), _dotted(_text(t, "field"))),
    "subscript_expression": lambda t: s.Index(*extent(t), _field(t, "argument"), _last(t)),
    "call_expression": lambda t: _called(t, parts(t)[0], _all(t.child_by_field_name("arguments"))),
    "initializer_list": lambda t: s.ListLiteral(*extent(t), _all(t)),
    "lambda_expression": _function,
    "declaration": lambda t: s.Block(*extent(t), list(_variables(t))),
    "return_statement": lambda t: s.Exit(*extent(t), _last(t)),
    "throw_statement": lambda t: s.Exit(*extent(t), None, raises=True),
    "try_statement": lambda t: _field(t, "body"),
    "case_statement": lambda t: s.If(*extent(t), s.Block(*extent(t), []), _block(t), None),
    **for_types("identifier qualified_identifier template_function type_identifier template_type", _name),
    **for_types("this true false null", _name),
    **for_types("expression_statement parenthesized_expression pointer_expression cast_expression", _last),
    **for_types("condition_clause else_clause subscript_argument_list", _last),
    **for_types("new_expression compound_literal_expression", _construction),
    **for_types("binary_expression unary_expression", _operation),
    **for_types("assignment_expression update_expression", _assignment),
    **for_types("compound_statement preproc_else", _block),
    **for_types("if_statement conditional_expression", _if),
    **for_types("preproc_if preproc_ifdef preproc_elif", _preprocessor_if),
    **for_types("for_statement for_range_loop while_statement do_statement", _loop),
}
