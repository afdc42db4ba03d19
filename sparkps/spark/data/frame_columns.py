"""Finding one column of a DataFrame, telling its kind, and converting it in SQL."""

import difflib
from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import DataError
from sparkps.learn.data.decoding import DENSE
from sparkps.learn.data.kinds import NUMBER, TEXT, VECTOR, VECTOR_TYPE, describe_kinds
from sparkps.learn.data.kinds.times import CLOCK, INSTANT
from sparkps.learn.data.layout import ColumnKind
from sparkps.learn.data.paths import heads_of, matching
from sparkps.learn.data.time_zones import DAY, NO_TIME, SECOND

_ARROW_TYPES = {
    T.NullType: pa.null(),
    T.BooleanType: pa.bool_(),
    T.ByteType: pa.int8(),
    T.ShortType: pa.int16(),
    T.IntegerType: pa.int32(),
    T.LongType: pa.int64(),
    T.FloatType: pa.float32(),
    T.DoubleType: pa.float64(),
    T.StringType: pa.string(),
    T.VarcharType: pa.string(),
    T.CharType: pa.string(),
    T.BinaryType: pa.binary(),
    T.DateType: pa.date32(),
    T.TimestampType: pa.timestamp("us", "UTC"),
    T.TimestampNTZType: pa.timestamp("us"),
}
_MOST_NAMES = 10  # in a message
_SPARSE = 0  # the `type` of a sparse vector, in Spark's own struct


def column(name: str) -> Column:
    """Refer to a top-level column, whatever characters its name has."""
    return F.col("`" + name.replace("`", "``") + "`")


class NestedField(T.StructField):
    """A field within a struct. Its `name` is its dotted path."""

    def __init__(self, path: tuple[str, ...], field: T.StructField) -> None:
        super().__init__(".".join(path), field.dataType, True, field.metadata)
        self.path = path


def values_of(field: T.StructField) -> Column:
    """Refer to what `field_of` has found."""
    top, *inner = field.path if isinstance(field, NestedField) else [field.name]
    return reduce(lambda struct, name: struct.getField(name), inner, column(top))


def field_of(frame: DataFrame, name: str, role: str) -> T.StructField:
    """Find a column as Spark does, or a struct's field by its path, such as `loc.x`.

    Here and in the other functions, `role` is what messages put before the column's name.
    """
    fields = frame.schema.fields
    found = _fields_at(fields, name)
    if len(found) > 1:
        raise DataError(f"{role} {name!r} is ambiguous: the DataFrame has {len(found)} such columns")
    if not found:
        paths = list(paths_in(fields))
        present = str(paths)
        if len(paths) > _MOST_NAMES:
            present = f"{difflib.get_close_matches(name, paths, _MOST_NAMES, cutoff=0)} and more"
        raise DataError(f"{role} {name!r} isn't in the DataFrame, which has {present}")
    path, field = found[0]
    return field if len(path) == 1 else NestedField(path, field)


def _fields_at(fields: list[T.StructField], path: str) -> list[tuple[tuple[str, ...], T.StructField]]:
    """Return the fields that a path names, each with the names on the way to it."""
    for head, rest in heads_of(path):
        matches = matching(head, (field.name for field in fields))
        found: list[tuple[tuple[str, ...], T.StructField]] = []
        for field in (field for field in fields if field.name in matches):
            if rest is None:
                found.append(((field.name,), field))
            elif isinstance(field.dataType, T.StructType):
                found += [((field.name, *way), inner) for way, inner in _fields_at(field.dataType.fields, rest)]
        if found:
            return found
    return []


def paths_in(fields: list[T.StructField]) -> Iterator[str]:
    """Yield the fields' names, with the paths of its own fields in place of a struct's."""
    for field in fields:
        if isinstance(field.dataType, T.StructType):
            yield from (f"{field.name}.{path}" for path in paths_in(field.dataType.fields))
        else:
            yield field.name


def arrow_type(data_type: T.DataType) -> pa.DataType:
    """Return the Arrow type by which kinds recognize a Spark type, or an empty struct if there is none."""
    if isinstance(data_type, T.ArrayType):
        return pa.list_(arrow_type(data_type.elementType))
    if isinstance(data_type, T.MapType):
        is_empty = isinstance(data_type.keyType, T.NullType)
        return pa.map_(pa.string() if is_empty else arrow_type(data_type.keyType), arrow_type(data_type.valueType))
    if isinstance(data_type, T.DecimalType):
        return pa.decimal128(data_type.precision, data_type.scale)
    if type(data_type).__name__ == "VectorUDT":
        return VECTOR_TYPE
    return _ARROW_TYPES.get(type(data_type), pa.struct([]))


def kind_of(field: T.StructField, kinds: Sequence[ColumnKind], role: str, advice: str = "cast it") -> ColumnKind:
    """Return the first of `kinds` that recognizes a column. If none does, the error ends with `advice`."""
    given = arrow_type(field.dataType)
    for kind in kinds:
        if kind.recognizes(given):
            return kind
    raise _refusal(field, kinds, role, advice)


def accepting_kind(field: T.StructField, kinds: Sequence[ColumnKind], role: str) -> ColumnKind:
    """Return the first of `kinds` that can read a column. Untyped nulls can be read as any."""
    given = arrow_type(field.dataType)
    for kind in kinds:
        if pa.types.is_null(given) or kind.accepts(given):
            return kind
    raise _refusal(field, kinds, role, "cast it")


def nullable_kind_of(field: T.StructField, kinds: Sequence[ColumnKind], role: str) -> ColumnKind:
    """Return a column's kind as `kind_of` does, but take a column of untyped nulls for the first of `kinds`."""
    return kinds[0] if isinstance(field.dataType, T.NullType) else kind_of(field, kinds, role)


def _refusal(field: T.StructField, kinds: Sequence[ColumnKind], role: str, advice: str) -> DataError:
    if isinstance(field.dataType, T.StructType):
        advice = f"name its fields by their paths, as in {list(paths_in([field]))[:_MOST_NAMES]}"
    wanted = describe_kinds(kinds)
    return DataError(f"{role} {field.name!r} is {field.dataType.simpleString()}, and must hold {wanted}; {advice}")


def is_text(field: T.StructField) -> bool:
    """Say whether a column holds strings."""
    return TEXT.recognizes(arrow_type(field.dataType))


def cast(field: T.StructField, kind: ColumnKind) -> Column:
    """Return a column in the type in which its kind leaves the JVM."""
    if kind.sql_type is None:
        return values_of(field)
    target = _with_values_of(kind.sql_type, field.dataType)
    if target == field.dataType.simpleString():  # Each operation on a column costs milliseconds of calls to the JVM.
        return values_of(field)
    return values_of(field).cast(target)


def _with_values_of(sql_type: str, data_type: T.DataType) -> str:
    """Return `sql_type` inside as many arrays as `data_type` has."""
    if isinstance(data_type, T.ArrayType):
        return f"array<{_with_values_of(sql_type, data_type.elementType)}>"
    return sql_type


def number(field: T.StructField, role: str) -> Column:
    """Return a column of numbers or booleans as double."""
    return cast(field, nullable_kind_of(field, [NUMBER], role))


def number_or_text(field: T.StructField, role: str) -> Column:
    """Return a column of numbers or booleans as double, or one of strings as string."""
    return cast(field, nullable_kind_of(field, [NUMBER, TEXT], role))


def distance(field: T.StructField, origin: int) -> Column:
    """Return an integer or decimal column less `origin`, which is subtracted exactly, as double."""
    if not isinstance(field.dataType, T.IntegralType | T.DecimalType | T.NullType):
        raise DataError(
            f"column {field.name!r} is {field.dataType.simpleString()}, but the model learned digits that only "
            "integers and decimals keep; give it the column's own type"
        )
    return (values_of(field) - F.expr(f"{origin}BD")).cast("double")


def ids(field: T.StructField) -> Column:
    """Return ids, or arrays of them, as strings. Floats stay, since the reader must check that they are exact."""
    is_array = isinstance(field.dataType, T.ArrayType)
    element = field.dataType.elementType if isinstance(field.dataType, T.ArrayType) else field.dataType
    if isinstance(element, T.FloatType | T.DoubleType):
        return values_of(field)

    def as_text(value: Column) -> Column:
        if isinstance(element, T.DecimalType) and element.scale:
            refusal = F.raise_error(F.lit(f"column {field.name!r} has a fraction, but ids must be whole numbers"))
            value = F.when(value != F.floor(value), refusal).otherwise(F.floor(value))
        return (value.cast("int") if isinstance(element, T.BooleanType) else value).cast("string")

    if is_array and not isinstance(element, T.DecimalType | T.BooleanType):
        return values_of(field).cast("array<string>")
    return F.transform(values_of(field), as_text) if is_array else as_text(values_of(field))


def times(field: T.StructField) -> dict[str, Column]:
    """Return the one part of a column of times, as `TimeKind` describes it. No session's time zone enters."""
    values = values_of(field)
    part = CLOCK
    if isinstance(field.dataType, T.TimestampType):
        part, micros = INSTANT, F.unix_micros(values)
    else:
        micros = F.unix_date(values.cast("date")).cast("long") * DAY
    if isinstance(field.dataType, T.TimestampNTZType):
        seconds = F.extract(F.lit("second"), values) + 60 * (F.minute(values) + 60 * F.hour(values))
        micros += (seconds * SECOND).cast("long")
    return {part: F.coalesce(micros, F.lit(NO_TIME))}


def map_parts(field: T.StructField) -> dict[str, Column]:
    """Return the parts of a column of maps, as `MapKind` describes them."""
    values = F.coalesce(values_of(field).cast("map<string, double>"), F.create_map().cast("map<string, double>"))
    return {"keys": F.map_keys(values), "values": F.map_values(values)}


def flag(field: T.StructField, role: str) -> Column:
    """Return a column that must be boolean."""
    if not isinstance(field.dataType, T.BooleanType):
        raise DataError(f"{role} {field.name!r} is {field.dataType.simpleString()}, and must be boolean")
    return values_of(field)


def group_key(field: T.StructField) -> Column:
    """Return a 64-bit hash of a column of any type, and null for a null."""
    values = values_of(field)
    is_nested = not isinstance(field.dataType, T.AtomicType) or "variant" in field.dataType.simpleString()
    # Spark's own hash skips the nulls within a value, and refuses maps.
    hashable = F.to_json(F.struct(values)) if is_nested else values
    return F.when(values.isNotNull(), F.xxhash64(hashable))


def sentences(field: T.StructField, role: str) -> Column:
    """Return a column that must hold arrays of strings, or nothing but nulls."""
    data_type = field.dataType
    if isinstance(data_type, T.ArrayType):
        element = data_type.elementType
        fits = isinstance(element, T.NullType) or TEXT.recognizes(arrow_type(element))
    else:
        fits = isinstance(data_type, T.NullType)
    if not fits:
        advice = "split each text into its words, as Tokenizer does" if is_text(field) else "cast it"
        given = data_type.simpleString()
        raise DataError(f"{role} {field.name!r} is {given}, and must hold arrays of strings; {advice}")
    return values_of(field).cast("array<string>")


def vector(field: T.StructField) -> dict[str, Column]:
    """Return the parts of a column of vectors or of flat arrays, as `VectorKind` describes them.

    Only a null vector has nulls, since Arrow's writer in the JVM is slow on those.
    """
    given = arrow_type(field.dataType)
    source = values_of(field)
    no_indices = F.array().cast("array<int>")
    if pa.types.is_null(given):
        source, given = source.cast("array<double>"), pa.list_(pa.float64())
    if pa.types.is_list(given) and NUMBER.recognizes(given.value_type):
        values = source if pa.types.is_float32(given.value_type) else source.cast("array<double>")
        return {"size": F.when(source.isNotNull(), DENSE), "indices": no_indices, "values": values}
    if not VECTOR.recognizes(given):
        raise DataError(
            f"featuresCol {field.name!r} is {field.dataType.simpleString()}, and must hold vectors or arrays of "
            "numbers; for raw columns, use featuresCols"
        )
    parts = F.unwrap_udt(source)
    is_sparse = parts["type"] == _SPARSE
    values = parts["values"]
    only_ones = is_sparse & (F.array_min(values) == 1) & (F.array_max(values) == 1)
    return {
        "size": F.when(is_sparse, parts["size"]).when(source.isNotNull(), DENSE),
        "indices": F.coalesce(parts["indices"], no_indices),
        "values": F.when(only_ones, F.array().cast("array<double>")).otherwise(values),
    }


def libsvm_size(field: T.StructField) -> int | None:
    """Return the size of a column's vectors if Spark's LIBSVM reader made them: the file's greatest index."""
    return field.metadata.get("numFeatures")


def resized(parts: dict[str, Column], width: int) -> dict[str, Column]:
    """Return the parts of a `vector`, cut or filled with zeros to the size `width`."""
    size, indices, values = (parts[part] for part in VECTOR.parts)
    is_sparse = size >= 0
    entries = F.size(F.filter(indices, lambda index: index < width))  # The indices ascend.
    filled = F.concat(values, F.array_repeat(F.lit(0.0), width - F.size(values)))
    return {
        "size": F.when(is_sparse, width).otherwise(size),
        "indices": F.slice(indices, 1, entries),
        "values": F.when(is_sparse, F.slice(values, 1, entries)).otherwise(F.slice(filled, 1, width)),
    }
