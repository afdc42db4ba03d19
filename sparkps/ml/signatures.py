"""Listing a class's Params in its signatures and docstrings, which `help()` and the API reference show."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from pyspark.ml import Model

from sparkps.ml.params import DeclaredParams, Option, add_method

Class = TypeVar("Class", bound=type[DeclaredParams])

_EXAMPLES = "\n\nExamples:\n"
_WIDTH = 100  # of a docstring's lines


class Keyword(NamedTuple):
    """A keyword of a constructor and of `setParams`."""

    name: str
    annotation: Any
    default: Any
    doc: str


def document_params() -> Callable[[Class], Class]:
    """Return a class decorator that lists the Params as the keywords of the constructor and of `setParams`.

    Both docstrings gain an `Args:` section, which in the class's comes before `Examples:`. Users don't construct
    models, so a model gets only `setParams`.
    """

    def decorate(cls: Class) -> Class:
        keywords = _keywords_of(cls)
        args = _args_section(keywords)
        set_params_doc = f"{inspect.getdoc(DeclaredParams.setParams)}\n\n{args}"
        _restate(cls, "setParams", _signature(keywords, "Self"), set_params_doc)
        if not issubclass(cls, Model):
            _restate(cls, "__init__", _signature(keywords, None), "Set the Params that are given as keywords.")
            description, heading, examples = inspect.cleandoc(cls.__doc__ or "").partition(_EXAMPLES)
            cls.__doc__ = f"{description}\n\n{args}{heading}{examples}"
        return cls

    return decorate


def _keywords_of(cls: type) -> list[Keyword]:
    """Return a keyword for each Param: first the columns, then the others from the most particular class down."""
    options: dict[str, Option[Any]] = {}
    for base in cls.__mro__:
        for name, value in vars(base).items():
            if isinstance(value, Option):
                options.setdefault(name, value)
    keywords = [Keyword(name, option.types[0], option.default, option.doc) for name, option in options.items()]
    columns = [keyword for keyword in keywords if keyword.name.endswith(("Col", "Cols"))]
    columns.sort(key=lambda keyword: keyword.name)
    return columns + [keyword for keyword in keywords if keyword not in columns]


def _args_section(keywords: list[Keyword]) -> str:
    lines = ["Args:"]
    for keyword in keywords:
        entry = f"{keyword.name}: {keyword.doc}."
        if keyword.default is not None:
            entry += f" Defaults to {keyword.default!r}."
        lines += textwrap.wrap(entry, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join(lines)


def _signature(keywords: list[Keyword], returns: str | None) -> inspect.Signature:
    Parameter = inspect.Parameter
    parameters = [Parameter("self", Parameter.POSITIONAL_OR_KEYWORD)]
    for name, annotation, default, _ in keywords:
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    return inspect.Signature(parameters, return_annotation=returns)


def _restate(cls: type, name: str, signature: inspect.Signature, doc: str) -> None:
    """Give a class its own copy of a method that takes `**params`, which shows this signature and docstring.

    The method still gets only the keywords that the caller gives, since an unset Param can differ from its default.
    """
    original = getattr(cls, name)

    def method(self: DeclaredParams, **params: Any) -> Any:
        return original(self, **params)

    method.__doc__ = doc
    method.__signature__ = signature  # type: ignore[attr-defined]
    add_method(cls, name, method)
