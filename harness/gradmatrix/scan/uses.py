"""What a file's syntax shows: each API that it names, with the literal arguments of the call."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from gradmatrix.scan.files import Unit
from gradmatrix.scan.modules import Aliases, Modules, unwound
from gradmatrix.scan.spellings import canonical

COMPUTED = object()
"""The value of an argument that is no literal."""

_NO_TENSORS = {"numpy", "scipy", "pandas", "PIL", "cv2", "matplotlib", "jax", "tensorflow"}
_NO_TENSORS |= {"math", "os", "re", "sys", "time", "json", "pathlib", "logging"}
_TRAINING = re.compile(r"(?i)^_?forward|^training_step$|^train_step$|loss|penalty|criterion")
_GRAD_MODES = {"torch.no_grad": False, "torch.inference_mode": False, "torch.enable_grad": True}
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.Mod: "remainder",
}
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Scope:
    """What surrounds an expression in the source."""

    unit: Unit
    function: _Function | None = None
    parameters: frozenset[str] = frozenset()
    """The parameters of the enclosing functions, which hide imports of the same names."""
    statement: range = range(0)
    """The lines of its statement. Of a compound statement, these are the lines of the header."""
    has_gradients: bool = True
    """False under `no_grad` or `inference_mode`."""

    @property
    def is_training(self) -> bool:
        """Whether the function's name, such as `forward`, says that it is differentiated."""
        return bool(_TRAINING.search(getattr(self.function, "name", "")))


@dataclass(frozen=True, eq=False)
class Use:
    """One mention of an API. Syntax such as `+=` counts as a call of the method behind it."""

    names: tuple[str, ...]
    """Dotted names. An attribute of an object whose type is unknown starts with the dot."""
    node: ast.expr | ast.stmt
    scope: Scope
    arguments: tuple[object, ...] | None = None
    """Each is a literal or `COMPUTED`. They are None if it is not called."""
    keywords: Mapping[str | None, object] = field(default_factory=dict)
    """None is the key of a `*sequence` or a `**mapping`."""
    is_of_self: bool = False
    is_assigned: bool = False

    @property
    def line(self) -> int:
        """A method's name may stand below its object."""
        last = isinstance(self.node, ast.Attribute) and self.node.end_lineno
        return last or self.node.lineno

    @cached_property
    def position(self) -> tuple[int, int, int]:
        return self.scope.unit.cell or 0, self.line, self.node.end_col_offset or 0


def literal(node: ast.expr) -> object:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        value = literal(node.operand)
        return -value if isinstance(value, int | float) else COMPUTED
    return node.value if isinstance(node, ast.Constant) else COMPUTED


def _is_plain(node: ast.expr) -> bool:
    """Whether it is visibly no tensor."""
    return literal(node) is not COMPUTED or isinstance(node, ast.JoinedStr | ast.List | ast.Dict)


def _has_slice(index: ast.expr) -> bool:
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return any(isinstance(part, ast.Slice) or literal(part) is ... for part in parts)


def _lines(statement: ast.stmt) -> range:
    body = getattr(statement, "body", None)
    last = body[0].lineno - 1 if body else statement.end_lineno or 0
    first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, max(statement.lineno, last) + 1)


@dataclass(frozen=True)
class Reader:
    """Reads one file, whose imports are known."""

    aliases: Aliases
    project: Modules

    def _imported(self, node: ast.expr, scope: Scope) -> set[str]:
        first, tail = unwound(node)
        if not first or first in scope.parameters:
            return set()
        starred = (f"{module}.{first}" for module in self.aliases.get("*", ()))
        own = [f"builtins.{first}"] if hasattr(builtins, first) else starred
        roots = self.aliases.get(first, own)
        return {name for root in roots for name in self.project.followed(root + tail)}

    def _named(self, node: ast.expr, scope: Scope) -> Use:
        """The use that a name, an attribute, or `getattr` with a literal stands for."""
        match node:
            case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name)), *_]):
                node = ast.copy_location(ast.Attribute(owner, name, ast.Load()), node)
        names, of_self = self._imported(node, scope), False
        homes = {name.partition(".")[0] for name in names}
        # What another import gives may well be a tensor or a model.
        if isinstance(node, ast.Attribute) and not homes & {"torch", "functorch", *_NO_TENSORS}:
            names |= set() if _is_plain(node.value) else {f".{node.attr}"}
            of_self = getattr(node.value, "id", "") in ("self", "cls")
        return Use(tuple(sorted(names)), node, scope, is_of_self=of_self)

    def _call(self, node: ast.Call, scope: Scope) -> tuple[Use, list[ast.AST]]:
        callee, given = node.func, node.args
        if "functools.partial" in self._imported(callee, scope) and given:
            callee, given = given[0], given[1:]
        elif getattr(callee, "id", "") in ("isinstance", "issubclass"):
            given = given[:1]
        stars = [n for n, each in enumerate(given) if isinstance(each, ast.Starred)]
        keywords = {each.arg: literal(each.value) for each in node.keywords}
        use = replace(
            self._named(callee, scope),
            arguments=tuple(map(literal, given[: min(stars, default=None)])),
            keywords=keywords | ({None: COMPUTED} if stars else {}),
        )
        inner = callee.value if isinstance(callee, ast.Attribute) else callee
        below = [] if isinstance(inner, ast.Name) else [inner]
        return use, [*below, *given, *node.keywords]

    def _use(self, node: ast.AST, scope: Scope) -> tuple[Use | None, Iterable[ast.AST]]:
        """The use that the node itself is, and the nodes below it that are still to be read."""

        def method(name: str, *arguments: ast.expr) -> Use:
            assert isinstance(node, ast.expr | ast.stmt)
            return Use((f".{name}",), node, scope, tuple(map(literal, arguments)))

        use = None
        match node:
            case ast.Call():
                return self._call(node, scope)
            case ast.Assign([ast.Attribute() as target], value):
                use = replace(self._named(target, scope), arguments=(literal(value),))
                return replace(use, is_assigned=True), [target.value, value]
            case ast.Attribute() | ast.Name(ctx=ast.Load()):
                use = self._named(node, scope)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                texts = any(isinstance(literal(each), str) for each in (left, right))
                if not (texts or (_is_plain(left) and _is_plain(right))):
                    use = method(_OPERATORS[type(op)], right)
            case ast.AugAssign(_, op, value) if type(op) in _OPERATORS:
                use = method(f"{_OPERATORS[type(op)]}_", value)
            case ast.UnaryOp(ast.USub(), operand) if not _is_plain(operand):
                use = method("neg")
            case ast.Subscript(_, index, ast.Load()) if not isinstance(literal(index), str):
                use = method("__getitem__", index)
            case ast.Subscript(_, index, ast.Store()) if _has_slice(index) or not _is_plain(index):
                # Only a slice tells a tensor from a dict, and only a tensor index can repeat.
                use = method("__setitem__" if _has_slice(index) else "index_put_", index, node)
        annotations = (getattr(node, name, None) for name in ("annotation", "returns"))
        skipped = set(map(id, annotations))
        return use, (child for child in ast.iter_child_nodes(node) if id(child) not in skipped)

    def _inside(self, node: ast.AST, scope: Scope) -> Scope:
        """The scope of a node's body."""
        contexts = [item.context_expr for item in getattr(node, "items", ())]
        if isinstance(node, _Function):
            names = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
            scope = Scope(scope.unit, node, scope.parameters | names, scope.statement)
            contexts = getattr(node, "decorator_list", [])
        for context in contexts:
            # `inference_mode(False)` turns nothing off.
            if not getattr(context, "args", None):
                for name in self._imported(getattr(context, "func", context), scope):
                    mode = _GRAD_MODES.get(canonical(name), scope.has_gradients)
                    scope = replace(scope, has_gradients=mode)
        return scope

    def read(self, units: Sequence[Unit]) -> Iterator[Use]:
        waiting: list[tuple[ast.AST, Scope]] = [(unit.tree, Scope(unit)) for unit in units]
        while waiting:
            node, scope = waiting.pop()
            if isinstance(node, ast.stmt):
                scope = replace(scope, statement=_lines(node))
            use, children = self._use(node, scope)
            if use and (use.names or use.keywords):
                yield use
            if isinstance(node, _Function | ast.With):
                inside = self._inside(node, scope)
                body = set(map(id, node.body if isinstance(node.body, list) else [node.body]))
                waiting += [(each, inside if id(each) in body else scope) for each in children]
            else:
                waiting += [(each, scope) for each in children]
