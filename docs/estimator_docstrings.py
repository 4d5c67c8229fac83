"""A Griffe extension for api.md: it fills in `{parameters}`, which `define_estimator` does only at run time."""

from typing import Any

import griffe


class EstimatorDocstrings(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.docstring and "{parameters}" in cls.docstring.value:
            cls.docstring.value = griffe.dynamic_import(cls.path).__doc__
