"""A guard's fast path: code written for one signature, which looks the call's shapes and dtypes up in a memo.

Every layer's `forward` runs through it, and a general `*args, **kwargs` wrapper would cost several times as much.
"""

from __future__ import annotations

import ast
import copy
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from shapegrad.core.guards import scope
from shapegrad.core.guards.hints import ANY, MAX_ITEMS, Array, Collection, Either, Hint, Instance, Record
from shapegrad.core.guards.signature import Signature
from shapegrad.core.tensor import Tensor
from shapegrad.shapes.annotation import variables

_GUARD = """
def _sg_bind{parameters}:
    return ({names})

def _sg_guard{header}:
    {binding}
    _sg_arguments = {arguments}
    try:
        _sg_key = ({argument_key})
        _sg_passed = _sg_memo.get(_sg_key)
    except _sg_Exception:
        _sg_key = _sg_passed = None
    if _sg_passed is None:
        _sg_passed = _sg_signature.check_arguments(_sg_key, _sg_arguments)
    _sg_bindings, _sg_results = _sg_passed
{call}
    try:
        _sg_key = ({result_key})
        if _sg_key in _sg_results:
            return _sg_result
    except _sg_Exception:
        _sg_key = None
    _sg_signature.check_result(_sg_key, _sg_arguments, _sg_passed, _sg_result)
    return _sg_result
"""

_PASSING = {"KEYWORD_ONLY": "{0}={0}", "VAR_POSITIONAL": "*{0}", "VAR_KEYWORD": "**{0}"}


def specialize(
    guard: FunctionType, function: Callable[..., object], outer: dict[str, object], *, only_if_shaped: bool
) -> None:
    """Give `guard`, in place, the code that checks calls of `function`."""
    signature = Signature(function, outer, only_if_shaped=only_if_shaped)
    namespace = guard.__globals__
    namespace.update(
        scope.call_globals(),
        _sg_function=function,
        _sg_signature=signature,
        _sg_memo=signature.memo,
        _sg_type=type,
        _sg_isinstance=isinstance,
        _sg_len=len,
        _sg_tuple=tuple,
        _sg_sequences=(list, tuple),
        _sg_Tensor=Tensor,
        _sg_outer=signature.outer.maps,
        _sg_Exception=Exception,
    )
    # A decorated function gets its arguments just as they were given, since the decorator may care.
    direct = isinstance(function, FunctionType) and not {"__wrapped__", "__signature__"} & vars(function).keys()
    exec(compile(_write(signature, namespace, direct=direct), f"<guard of {signature.name}>", "exec"), namespace)

    built, bind = namespace["_sg_guard"], namespace["_sg_bind"]
    defaults = [parameter for parameter in signature.parameters.values() if parameter.default is not parameter.empty]
    takes_defaults = guard if direct else bind
    takes_defaults.__defaults__ = tuple(each.default for each in defaults if each.kind is not each.KEYWORD_ONLY)
    takes_defaults.__kwdefaults__ = {each.name: each.default for each in defaults if each.kind is each.KEYWORD_ONLY}
    bind.__qualname__ = guard.__qualname__
    guard.__code__ = built.__code__.replace(co_name=guard.__name__)


def _write(signature: Signature, namespace: dict[str, Any], *, direct: bool) -> str:
    parameters = signature.parameters.values()
    bare = inspect.Signature([each.replace(default=each.empty, annotation=each.empty) for each in parameters])
    names = "".join(f"{each.name}, " for each in parameters)

    argument_key = []
    for name, hint in signature.hints.items():
        key = _write_key(name, hint, namespace)
        if (default := signature.parameters[name].default) is not inspect.Parameter.empty:
            namespace[f"_sg_default_{name}"] = default
            key = f"... if {name} is _sg_default_{name} else ({key},)"
        argument_key.append(key)
    result_key = [] if signature.result is ANY else [_write_key("_sg_result", signature.result, namespace)]
    argument_key += [_write_interpolation(tree, signature) for tree in signature.argument_interpolations]
    result_key += [_write_interpolation(tree, signature) for tree in signature.result_interpolations]
    if signature.free_names:
        argument_key.append("*_sg_signature.given_sizes(_sg_arguments).items()")

    as_given = "*_sg_args, **_sg_kwargs"
    by_name = ", ".join(_PASSING.get(each.kind.name, "{0}").format(each.name) for each in parameters)
    call = f"_sg_result = _sg_function({by_name if direct else as_given})"
    return _GUARD.format(
        parameters=bare,
        names=names,
        header=bare if direct else f"({as_given})",
        binding="" if direct else f"({names}) = _sg_bind({as_given})",
        call=scope.CALL_SOURCE.format(bindings="_sg_bindings", arguments="_sg_arguments", call=call),
        arguments="{" + ", ".join(f"{each.name!r}: {each.name}" for each in parameters) + "}",
        argument_key="".join(f"{key}, " for key in argument_key),
        result_key="".join(f"{key}, " for key in result_key),
    )


def _write_interpolation(tree: ast.expr, signature: Signature) -> str:
    """Return the source of a `{...}`, with what is no argument read from the scope that holds it."""
    tree, outside = copy.deepcopy(tree), set(variables(tree)) - signature.parameters.keys()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in outside:
            holders = [index for index, holder in enumerate(signature.outer.maps) if node.id in holder]
            node.id = f"_sg_outer[{holders[0]}][{node.id!r}]" if holders else node.id
    return f"({ast.unparse(tree)})"


def _write_key(value: str, hint: Hint, namespace: dict[str, Any], *, must_fit: bool = True) -> str:
    """Return source that tells values apart as `hint.key` does, with the commonest hints written out.

    Where the value must fit the hint, the source may raise if it does not: the full check then says why.
    """

    def write(part: str, hint: Hint) -> str:
        return _write_key(part, hint, namespace, must_fit=must_fit)

    kind = f"_sg_type({value})"
    if isinstance(hint, Instance):
        return kind
    if isinstance(hint, Array) and hint.kind is Tensor:
        layout = f"{kind}, {value}.shape, {value}._array.dtype"
        return layout if must_fit else f"(({layout}) if _sg_isinstance({value}, _sg_Tensor) else {kind})"
    if isinstance(hint, Either):
        return ", ".join(_write_key(value, part, namespace, must_fit=False) for part in hint.parts)
    if isinstance(hint, Record):
        items = "".join(f"{write(f'{value}[{index}]', part)}, " for index, part in enumerate(hint.parts))
        fits = f"_sg_isinstance({value}, _sg_tuple) and _sg_len({value}) == {len(hint.parts)}"
        return f"(({items}) if {fits} else None)"
    function = f"_sg_key_{len(namespace)}"
    namespace[function] = hint.key
    if isinstance(hint, Collection):
        items = f"[({write('_sg_item', hint.parts[0])}) for _sg_item in {value}[:{MAX_ITEMS}]]"
        return f"(({kind}, *{items}) if {kind} in _sg_sequences else {function}({value}))"
    return f"{function}({value})"
