"""Option declarations: one default, range and help text for the Python API, its docstrings and the command line."""

import dataclasses
import math
import os
from numbers import Integral, Real
from typing import Any

import numpy as np

from nrl_fast.runtime.errors import InputError
from nrl_fast.runtime.flags import get_flag


@dataclasses.dataclass(frozen=True)
class Option:
    value_type: type  # int, float, bool or str; object if the consumer validates the value
    default: Any  # None means that the value is selected automatically
    help: str
    metavar: str | None = None
    multiple: bool = False  # may be repeated
    within: tuple[float, float] = (-math.inf, math.inf)  # inclusive bounds
    above: float = -math.inf  # exclusive lower bound
    choices: tuple[str, ...] = ()
    paper: Any = None  # an estimator's default under preset="paper", where that differs
    fast: Any = None  # the same for preset="fast"
    files: tuple[str, ...] = ()  # the input roles ("edges", "text", ...) that a read option applies to

    def check(self, name: str, value: Any) -> Any:
        """Return `value` as a built-in Python type, or raise InputError that states the allowed values of `name`."""
        if self.value_type is object:
            return (value,) if self.multiple and isinstance(value, str | int) else value
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        accepted_types = {int: Integral, float: Real, bool: (bool, np.bool_, int), str: str}[self.value_type]
        if isinstance(value, accepted_types) and self._is_in_range(value):  # type: ignore[arg-type]
            return self.value_type(value)
        raise InputError(f"{name} ({get_flag(name)}) must be {self.describe_allowed_values()}, not {value!r}.")

    def describe_allowed_values(self) -> str:
        if self.choices:
            return "one of " + ", ".join(self.choices)
        bounds = (("at least", self.within[0]), ("above", self.above), ("at most", self.within[1]))
        type_name = {int: "a whole number", float: "a number", bool: "True or False", str: "text"}[self.value_type]
        return ", ".join([type_name, *(f"{relation} {bound:,}" for relation, bound in bounds if math.isfinite(bound))])

    def get_preset_defaults(self) -> dict[str, Any]:
        """Return the default of each preset ("default", "fast", "paper") that sets one."""
        values = {"default": self.default, "fast": self.fast, "paper": self.paper}
        return {preset: value for preset, value in values.items() if value is not None}

    def _is_in_range(self, value: Any) -> bool:
        if self.value_type is str:
            return value in self.choices or not self.choices
        return self.above < value < math.inf and self.within[0] <= value <= self.within[1]


def option(value_type: type, default: Any, help: str, **option_fields: Any) -> Any:
    """Declare a dataclass field as an option. If a preset overrides its default, it is None until `resolve_options`."""
    spec = Option(value_type, default, help, **option_fields)
    return dataclasses.field(default=default if spec.paper is spec.fast is None else None, metadata={"option": spec})


def get_options(owner: Any) -> dict[str, Option]:
    """Return the options of a dataclass or dataclass instance, by name."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(owner)}


def resolve_options(owner: Any) -> dict[str, Any]:
    """Return the validated value of every option of `owner`, with None replaced by the preset's default."""
    preset, values = getattr(owner, "preset", "default"), {}
    for name, spec in get_options(owner).items():
        value = getattr(owner, name)
        value = spec.get_preset_defaults().get(preset, spec.default) if value is None else value
        values[name] = None if value is None else spec.check(name, value)
    return values


def format_parameters_section(options: dict[str, Option]) -> str:
    """Return the `Parameters` section of a numpydoc docstring."""
    lines = ["Parameters", "----------"]
    for name, spec in options.items():
        type_name = "{" + ", ".join(map(repr, spec.choices)) + "}" if spec.choices else spec.value_type.__name__
        presets = "".join(
            f" {value} with preset={key!r}." for key, value in spec.get_preset_defaults().items() if key != "default"
        )
        lines += [f"{name} : {type_name}, default={spec.default!r}", f"    {spec.help}{presets}"]
    return "\n".join(lines)


def check_integer(name: str, value: int, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int, or raise InputError if it is not an integer in [`minimum`, `maximum`]."""
    return Option(int, None, "", within=(minimum, maximum)).check(name, value)
