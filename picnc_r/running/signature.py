"""A command's flat list of options, read from its annotations.

A parameter whose type is a dataclass is an option group: callers give its fields as keywords.
So each option's type, default and help stand once, for Python and for the command line.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar, get_args, get_origin, get_type_hints

from picnc_r.running.option_values import Option, union_members

Value = TypeVar("Value")


def options_of(target: Callable[..., Any]) -> list[Option]:
    """The options of a function or an option group, with groups opened up."""
    hints = get_type_hints(target, include_extras=True)
    options = []
    for name, parameter in inspect.signature(target).parameters.items():
        hint = hints[name]
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            options += options_of(hint)
            continue
        kind, text, *bounds = get_args(hint) if get_origin(hint) is Annotated else (hint, "")
        plain = parameter.replace(annotation=kind)
        options.append(Option(plain, union_members(kind), text, bounds[0] if bounds else None))
    return options


def call_with(target: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call a function or build a group from flat values."""
    hints = get_type_hints(target)
    arguments = {}
    for name in inspect.signature(target).parameters:
        hint = hints[name]
        is_group = isinstance(hint, type) and dataclasses.is_dataclass(hint)
        arguments[name] = call_with(hint, values) if is_group else values[name]
    return target(**arguments)


def with_options(function: Callable[..., Value], options: Sequence[Option]) -> Callable[..., Value]:
    """The public form of a function that takes these options as keywords, checked."""
    returned = inspect.signature(function).return_annotation
    signature = inspect.Signature(_parameters(options), return_annotation=returned)

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Value:
        given = signature.bind(*args, **kwargs)
        given.apply_defaults()
        if missing := [name for name, value in given.arguments.items() if value is ...]:
            raise TypeError(f"missing a required argument: {missing[0]!r}")
        return function(**{o.name: o.checked(given.arguments[o.name]) for o in options})

    described = "".join(f"\n    {option.name}: {option.help}" for option in options)
    public.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:{described}"
    vars(public).update(__signature__=signature, options=options)
    return public


def _parameters(options: Sequence[Option]) -> list[inspect.Parameter]:
    """A required parameter after an optional one defaults to `...`, as Python needs one."""
    parameters: list[inspect.Parameter] = []
    for parameter in (option.parameter for option in options):
        follows_optional = parameters and parameters[-1].default is not parameter.empty
        if follows_optional and parameter.default is parameter.empty:
            parameter = parameter.replace(default=...)
        parameters.append(parameter)
    return parameters


def checked(function: Callable[..., Value]) -> Callable[..., Value]:
    """For a command that writes no run folder of its own."""
    return with_options(function, options_of(function))
