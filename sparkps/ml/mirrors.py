"""Giving `sparkps.ml` the modules and names of `pyspark.ml`, so that `sparkps` can replace `pyspark` in any import."""

import sys
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

# The modules in which sparkps replaces nothing. `sparkps.ml.linalg` is `pyspark.ml.linalg` itself, and so on.
UNCHANGED = (
    "base",
    "clustering",
    "fpm",
    "functions",
    "image",
    "linalg",
    "param",
    "param.shared",
    "pipeline",
    "stat",
    "torch",
    "torch.distributor",
    "tree",
    "util",
    "wrapper",
)


def mirror(namespace: dict[str, Any], ours: Mapping[str, Any] | None = None) -> None:
    """Give a module all names of its namesake in PySpark. Those that it has already stay, and are exported too.

    Args:
        namespace: The module's `globals()`.
        ours: What sparkps has in place of PySpark's classes, by name. Names that the namesake lacks are left out.
    """
    original = import_module(namespace["__name__"].replace("sparkps", "pyspark", 1))
    namespace.update({name: value for name, value in (ours or {}).items() if hasattr(original, name)})
    for name in original.__all__:
        namespace.setdefault(name, getattr(original, name))
    namespace["__all__"] = sorted({*original.__all__, *namespace.get("__all__", ())})
    if original.__name__ != "pyspark.ml":  # There it would hide those of our modules that aren't imported yet.
        namespace["__getattr__"] = partial(_public_name, original, namespace["__name__"])


def _public_name(original: Any, module: str, name: str) -> Any:
    """Return what PySpark's module has beyond its `__all__`, such as a base class."""
    if name.startswith("__") or not hasattr(original, name):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(original, name)


def alias_unchanged_modules() -> None:
    """Let each of the `UNCHANGED` modules be imported from `sparkps.ml`."""
    for name in UNCHANGED:
        module = sys.modules[f"sparkps.ml.{name}"] = import_module(f"pyspark.ml.{name}")
        if "." not in name:
            setattr(sys.modules["sparkps.ml"], name, module)
