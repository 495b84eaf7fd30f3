"""Tells which statements of a script some names depend on, without running any."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from dataclasses import dataclass

_TRAINING = ("fit", "fit_generator", "train_on_batch", "apply_gradients")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_SCOPES = (*_DEFINITIONS, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Statement:
    """One statement at the top of a script."""

    node: ast.stmt
    binds: set[str]
    # The objects that it may change in place, as in `sizes.append(3)` or `config.width = 8`.
    changes: set[str]
    reads: set[str]
    trains: bool

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, (ast.Import, ast.ImportFrom))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a statement, without those of the scopes inside it."""
    yield node
    if not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def _bound_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _DEFINITIONS):
        yield node.name
    elif isinstance(node, ast.alias):
        yield (node.asname or node.name).partition(".")[0]
    elif isinstance(node, ast.arg):
        yield node.arg
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id


def _read_by(node: ast.AST) -> set[str]:
    """The names that it takes from outside."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    children = list(ast.iter_child_nodes(node))
    names = set().union(*map(_read_by, children))
    # A class's own names do not reach its methods.
    if isinstance(node, _SCOPES) and not isinstance(node, ast.ClassDef):
        names -= {name for child in children for own in _own_nodes(child) for name in _bound_by(own)}
    # Defaults are read outside, as in `def call(x, width=width)`.
    if isinstance(node, (ast.FunctionDef, ast.Lambda)):
        names |= _read_by(node.args)
    return names


def _root(node: ast.AST) -> Iterator[str]:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    if isinstance(node, ast.Name):
        yield node.id


def _changed_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        yield from _root(node)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        method = node.value.func
        if isinstance(method, ast.Attribute):
            yield from _root(method)


def _is_training(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "attr", None) in _TRAINING


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The main block and `with` blocks hold definitions beside the training, so they are opened."""
    for node in body:
        is_plain_with = isinstance(node, ast.With) and not any(item.optional_vars for item in node.items)
        is_main_block = isinstance(node, ast.If) and "__name__" in _read_by(node.test)
        if isinstance(node, (ast.If, ast.With)) and (is_plain_with or is_main_block):
            yield from _flattened(node.body)
        else:
            yield node


def statements_of(script: ast.Module) -> list[Statement]:
    statements = []
    for node in _flattened(script.body):
        own = list(_own_nodes(node))
        binds = {name for part in own for name in _bound_by(part)}
        changes = {name for part in own for name in _changed_by(part)}
        statements.append(Statement(node, binds, changes, _read_by(node), any(map(_is_training, own))))
    _mark_calls_that_train(statements)
    return statements


def _mark_calls_that_train(statements: list[Statement]) -> None:
    """A statement trains too if it uses one of the script's functions that does."""
    functions = [each for each in statements if isinstance(each.node, ast.FunctionDef)]
    training = {name for own in functions if any(map(_is_training, ast.walk(own.node))) for name in own.binds}
    while more := {name for own in functions if own.reads & training for name in own.binds} - training:
        training |= more
    for statement in statements:
        if not isinstance(statement.node, _DEFINITIONS) and statement.reads & training:
            statement.trains = True


def needed_for(statements: list[Statement], wanted: set[str], defined: set[str]) -> list[Statement]:
    """The statements that give these names their values, in order. Those in `defined` have theirs."""
    bound = {name for statement in statements for name in statement.binds}
    modules = {name for statement in statements if statement.is_import for name in statement.binds}
    names = set(wanted) - defined
    while True:
        needed = [each for each in statements if each.binds & names or each.changes & (names - modules)]
        more = {name for statement in needed for name in statement.reads} - names - defined
        # Only `from module import *` can give a name that nothing binds.
        if names - bound - set(dir(builtins)) - {"*"}:
            more |= {"*"} - names
        if not more:
            return needed
        names |= more
