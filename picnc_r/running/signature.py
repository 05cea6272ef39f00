"""A command's flat list of options, read from its annotations.

A parameter whose type is a dataclass is an option group: callers give its fields as keywords.
So each option's type, default and help stand once, for Python and for the command line.
"""

import dataclasses
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

from picnc_r.errors import PicncError, first_few
from picnc_r.running.options import AtLeast


@dataclasses.dataclass(frozen=True)
class Option:
    parameter: inspect.Parameter
    kinds: tuple[Any, ...]  # the members of its union type
    help: str
    bounds: AtLeast | None

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    def kind(self, origin: object) -> Any:
        """The member of the union with this origin, such as `Sequence[str]` for `Sequence`."""
        return next((kind for kind in self.kinds if (get_origin(kind) or kind) is origin), None)

    @property
    def item_kinds(self) -> tuple[Any, ...]:
        listed = self.kind(Sequence) or self.kind(tuple)
        return _members(get_args(listed)[0]) if listed else self.kinds

    @property
    def is_path(self) -> bool:
        return any(get_origin(kind) is os.PathLike for kind in self.item_kinds)

    @property
    def choices(self) -> tuple[Any, ...]:
        literals = (kind for kind in self.item_kinds if get_origin(kind) is Literal)
        return tuple(choice for kind in literals for choice in get_args(kind))

    def checked(self, value: Any) -> Any:
        """The value, with a lone item made a list where a list is wanted."""
        if value is None:
            return None
        if self.kind(tuple) and isinstance(value, list):
            return tuple(value)
        if self.kind(Sequence):
            listed = list(value) if isinstance(value, list | tuple) else [value]
            return [self._checked_item(item) for item in listed]
        return self._checked_item(value)

    def _checked_item(self, value: Any) -> Any:
        is_number = isinstance(value, int | float) and bool({int, float} & set(self.item_kinds))
        if self.choices and not is_number and value not in self.choices:
            raise PicncError(
                f"{self.flag} cannot be {value!r}. Choose from {first_few(self.choices, 12)}."
            )
        if self.bounds and is_number and not self.bounds.low <= value <= self.bounds.at_most:
            top = f" and at most {self.bounds.at_most:g}" * (self.bounds.at_most < float("inf"))
            raise PicncError(f"{self.flag} is {value}; give at least {self.bounds.low:g}{top}.")
        return value


def _members(hint: Any) -> tuple[Any, ...]:
    is_union = getattr(get_origin(hint), "__name__", "") in ("Union", "UnionType")
    return get_args(hint) if is_union else (hint,)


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
        options.append(Option(plain, _members(kind), text, bounds[0] if bounds else None))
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
