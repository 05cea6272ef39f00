"""One option of a command, and the check of a value given for it."""

import dataclasses
import inspect
import math
import os
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError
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
        return union_members(get_args(listed)[0]) if listed else self.kinds

    @property
    def is_path(self) -> bool:
        return any(get_origin(kind) is os.PathLike for kind in self.item_kinds)

    @property
    def choices(self) -> tuple[Any, ...]:
        literals = (kind for kind in self.item_kinds if get_origin(kind) is Literal)
        return tuple(choice for kind in literals for choice in get_args(kind))

    def checked(self, value: Any) -> Any:
        """The value as the workflow takes it: a lone item becomes a list where one is wanted."""
        if value is None and self.parameter.default is not inspect.Parameter.empty:
            return self.parameter.default
        if not (self.kind(Sequence) or self.kind(tuple)):
            return self._checked_item(value)
        is_list = isinstance(value, list | tuple | range | np.ndarray | pd.Index | pd.Series)
        items = [self._checked_item(item) for item in (value if is_list else [value])]
        if (pair := self.kind(tuple)) and len(items) != len(get_args(pair)):
            raise PicncError(f"{self.flag} takes {len(get_args(pair))} names, not {value!r}.")
        return tuple(items) if pair else items

    def _checked_item(self, value: Any) -> Any:
        value, kinds = value.item() if isinstance(value, np.generic) else value, self.item_kinds
        if isinstance(value, pd.DataFrame) and pd.DataFrame in kinds:
            return value
        if isinstance(value, str | os.PathLike) and self.is_path:
            return os.path.expanduser(value)  # noqa: PTH111 (a Path would rewrite sheet names)
        if isinstance(value, int | float) and {int, float} & set(kinds):
            return self._checked_number(value)
        if isinstance(value, str | int | os.PathLike) and str in kinds and not self.is_path:
            return str(value)  # chromosomes and columns may be named by numbers
        if (isinstance(value, int) and bool in kinds) or (
            isinstance(value, str) and value in self.choices
        ):
            return value
        given = repr(value) if isinstance(value, str | int | float) else f"a {type(value).__name__}"
        raise PicncError(f"{self.flag} cannot be {given}. Give {self._wanted()}.")

    def _checked_number(self, value: float) -> float:
        if not math.isfinite(value) or (float not in self.item_kinds and value % 1):
            raise PicncError(f"{self.flag} cannot be {value}. Give {self._wanted()}.")
        if self.bounds and not self.bounds.low <= value <= self.bounds.at_most:
            top = f" and at most {self.bounds.at_most:g}" * (self.bounds.at_most < math.inf)
            raise PicncError(f"{self.flag} is {value}; give at least {self.bounds.low:g}{top}.")
        return value if float in self.item_kinds else int(value)

    def _wanted(self) -> str:
        words = {
            str: "a path" if self.is_path else "a name",
            pd.DataFrame: "a DataFrame",
            int: "a whole number",
            float: "a number",
            bool: "True or False",
        }
        wanted = [word for kind, word in words.items() if kind in self.item_kinds]
        return " or ".join([*wanted, *map(repr, self.choices)])


def union_members(hint: Any) -> tuple[Any, ...]:
    is_union = getattr(get_origin(hint), "__name__", "") in ("Union", "UnionType")
    return get_args(hint) if is_union else (hint,)
