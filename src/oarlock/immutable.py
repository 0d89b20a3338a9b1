"""`@immutable` is a frozen dataclass with plain defaults. It compiles no methods, which saves a fifth of start-up."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field, fields
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def immutable(cls: Class) -> Class:
    cls.__doc__ = cls.__doc__ or cls.__name__  # Or `dataclass` works one out, slowly.
    declared = fields(dataclass(init=False, repr=False, eq=False)(cls))
    names, compared = [x.name for x in declared], [x.name for x in declared if x.compare]
    defaults = {x.name: x.default for x in declared if x.default is not MISSING}
    key = attrgetter("__class__", *compared)

    def init(self: Any, *ordered: Any, **named: Any) -> None:
        self.__dict__.update(zip(names, ordered))
        if named or len(ordered) != len(names):
            rest = names[len(ordered) :]
            if len(ordered) > len(names) or not named.keys() <= set(rest) <= named.keys() | defaults.keys():
                raise TypeError(f"{cls.__name__} takes {names}")
            self.__dict__.update({name: named[name] if name in named else defaults[name] for name in rest})

    def show(self: Any) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in compared)})"

    methods = {
        "__init__": init,
        "__eq__": lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented,
        "__hash__": lambda self: hash(key(self)),
        "__repr__": show,
        "__setattr__": _refuse,
        "__delattr__": _refuse,
    }
    for name, method in methods.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


def _refuse(self: object, name: str, *_: object) -> NoReturn:
    raise AttributeError(f"cannot change {name!r} of a {type(self).__name__}")
