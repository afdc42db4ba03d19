"""Write the stubs from which editors and type checkers learn the Params of `sparkps.ml`. Run it with `make stubs`.

Keywords, getters and setters are made at run time from each Param's one declaration, so no static tool sees them. A
stub restates them in a subclass of the real class. All else is inherited, and mypy goes on checking the real source.
The modules that mirror PySpark's also get their names at run time, and their stubs say where each comes from.
"""

import inspect
import re
import sys
import textwrap
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from pyspark.ml import Estimator, Model

from sparkps.ml.mirrors import UNCHANGED
from sparkps.ml.params import DeclaredParams, Option, accessors

# The modules whose classes are restated, those that only choose between sparkps's and PySpark's, and PySpark's own
_WITH_CLASSES = ("sparkps.ml", "sparkps.ml.evaluation", "sparkps.ml.tuning")
_MIRRORS = tuple(f"sparkps.ml.{name}" for name in ("classification", "feature", "recommendation", "regression"))
_ALIASES = tuple(f"sparkps.ml.{name}" for name in UNCHANGED)
MODULES = (*_WITH_CLASSES, *_MIRRORS, *_ALIASES)

_INDENT = " " * 4
_WIDTH = 120
_HEADER = """\
# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""
_FIT = """\
@overload
def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> {model}: ...
@overload
def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[{model}]: ...
def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, {model}]]: ..."""
_LOAD = """\
@classmethod
def load(cls, path: str) -> Self: ..."""
_IMPORTS = [
    "from collections.abc import Iterator, Sequence",
    "from typing import overload",
    "from pyspark.ml._typing import ParamMap",
    "from pyspark.sql import DataFrame",
    "from typing_extensions import Self",
]


class AliasStub:
    """The stub of a module of PySpark's that can be imported from `sparkps.ml`, where it has no source."""

    def __init__(self, name: str) -> None:
        self._original = import_module(name).__name__
        path = Path(inspect.getfile(import_module("sparkps"))).parent.joinpath(*name.split(".")[1:])
        has_children = any(other.startswith(f"{name}.") for other in _ALIASES)
        self.path = path / "__init__.pyi" if has_children else path.with_suffix(".pyi")

    def text(self) -> str:
        """Return what the file should hold."""
        return f"{_HEADER}from {self._original} import *\n"


class Stub:
    """The stub of one of sparkps's own modules."""

    def __init__(self, package: str) -> None:
        self._package = import_module(package)
        self._imports = set(_IMPORTS if package in _WITH_CLASSES else ())
        self.path = Path(inspect.getfile(self._package)).with_suffix(".pyi")

    def text(self) -> str:
        """Return what the file should hold."""
        package = self._package
        exported = {name: getattr(package, name) for name in package.__all__}
        classes = []
        aliases = []
        for name, value in exported.items():
            if not (isinstance(value, type) and issubclass(value, DeclaredParams)):
                self._imports.add(f"from {self._source_of(value)} import {name} as {name}")
            elif package.__name__ in _MIRRORS:
                self._imports.add(f"from sparkps.ml import {name} as {name}")
            elif name == value.__name__:
                classes.append(value)
            else:
                aliases.append(f"{name} = {value.__name__}")

        declaring = dict.fromkeys(base for cls in classes for base in _declaring_classes(cls))
        bodies = [*map(self._accessor_class, declaring), *map(self._public_class, classes)]
        names = "".join(f'{_INDENT}"{name}",\n' for name in exported)
        blocks = [
            _HEADER + _docstring(package),
            "\n".join(sorted(self._imports)),
            f"__all__ = [\n{names}]",
            *bodies,
            "\n".join(aliases),
        ]
        return "\n\n".join(filter(None, blocks)) + "\n"

    def _source_of(self, value: Any) -> str:
        """Return the module from which a name is imported."""
        return self._package.__name__ if isinstance(value, ModuleType) else value.__module__

    def _accessor_class(self, declaring: type) -> str:
        """Return a class with the getters and setters of the Params that one class declares."""
        methods = []
        for option in _own_options(declaring):
            for name in accessors(option):
                method = getattr(declaring, name)
                methods.append(f"{self._def(method)}\n{_indented(_docstring(method))}")
        return _class(_accessor_class_name(declaring), [], methods)

    def _public_class(self, cls: Any) -> str:
        home = self._home_of(cls).__name__
        self._imports.add(f"import {home}")
        bases = [*map(_accessor_class_name, _declaring_classes(cls)), f"{home}.{cls.__name__}"]
        members = [_docstring(cls)]
        if not issubclass(cls, Model):
            members.append(f"{self._def(cls.__init__)} ...")
        members += [f"{self._def(cls.setParams)} ...", _LOAD]
        if issubclass(cls, Estimator):
            members.append(_FIT.format(model=cls.model_class.__name__))
        return _class(cls.__name__, bases, members)

    def _home_of(self, cls: type) -> ModuleType:
        """Return the module that defines a class. An evaluator's `__module__` names its package instead."""
        names = [name for name in sys.modules if name.startswith("sparkps.ml.") and name not in MODULES]
        modules = [sys.modules[name] for name in names]
        (home,) = [module for module in modules if cls.__name__ in getattr(module, "__all__", ())]
        return home

    def _def(self, method: Callable[..., Any]) -> str:
        """Return a method's `def`, up to its colon."""
        signature = inspect.signature(method)
        parameters = ["self"]
        for parameter in list(signature.parameters.values())[1:]:
            if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parameters:
                parameters.append("*")
            default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
            parameters.append(f"{parameter.name}: {self._type(parameter.annotation)}{default}")
        listed = ", ".join(parameters)
        if "*" in parameters:
            listed = "\n" + "".join(f"{_INDENT}{parameter},\n" for parameter in parameters)
        return f"def {method.__name__}({listed}) -> {self._type(signature.return_annotation)}:"

    def _type(self, annotation: Any) -> str:
        """Return an annotation as source text, and import the modules that it names."""
        text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
        self._imports.update(f"import {module}" for module in re.findall(r"([\w.]+)\.\w+", text))
        return text


def _own_options(cls: type) -> list[Option[Any]]:
    return [value for value in vars(cls).values() if isinstance(value, Option)]


def _declaring_classes(cls: type) -> list[type]:
    """Return the classes that declare a class's Params, in the order in which they override each other."""
    return [base for base in cls.__mro__ if _own_options(base)]


def _accessor_class_name(declaring: type) -> str:
    return f"_{declaring.__name__.lstrip('_')}Accessors"


def _class(name: str, bases: list[str], members: list[str]) -> str:
    heading = f"class {name}({', '.join(bases)}):" if bases else f"class {name}:"
    if len(heading) > _WIDTH:
        listed = "".join(f"{_INDENT}{base},\n" for base in bases)
        heading = f"class {name}(\n{listed}):"
    return "\n".join([heading, *map(_indented, members)])


def _docstring(documented: object) -> str:
    text = inspect.cleandoc(documented.__doc__ or "").replace("\\", "\\\\")
    return f'"""{text}\n"""' if "\n" in text else f'"""{text}"""'


def _indented(text: str) -> str:
    return textwrap.indent(text, _INDENT)


def stub_of(module: str) -> Stub | AliasStub:
    """Return the stub of one of the `MODULES`."""
    return AliasStub(module) if module in _ALIASES else Stub(module)


def main() -> None:
    """Write every stub."""
    for stub in map(stub_of, MODULES):
        stub.path.parent.mkdir(exist_ok=True)
        stub.path.write_text(stub.text(), encoding="utf-8")
        print(f"wrote {stub.path}")


if __name__ == "__main__":
    main()
