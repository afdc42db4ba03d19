"""From a pipeline's stages to a predictor that reads the pipeline's own input columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sparkps.errors import ArgumentError, require
from sparkps.learn.data.derived import Block
from sparkps.learn.data.kinds import NUMBER, VECTOR
from sparkps.learn.data.kinds.vectors import VectorKind
from sparkps.learn.pipelines.steps import LABELS, AsSlot, Index, OneHot, Scale
from sparkps.learn.predictor import Predictor

INDEXER = "StringIndexerModel"
ENCODER = "OneHotEncoderModel"
ASSEMBLER = "VectorAssembler"
SCALER = "StandardScalerModel"
# What each kind of stage has learned, by the names that both its attributes and its saved table have
LEARNED = {INDEXER: ("labelsArray",), ENCODER: ("categorySizes",), ASSEMBLER: (), SCALER: ("std", "mean")}
PIPELINE = "PipelineModel"


class Stage(NamedTuple):
    """A feature stage of pyspark.ml, as plain data."""

    kind: str  # one of `LEARNED`
    params: Mapping[str, Any]
    learned: Mapping[str, Any]  # lists

    @property
    def inputs(self) -> list[str]:
        """The columns that it reads."""
        return list(self.params.get("inputCols") or [self.params["inputCol"]])

    @property
    def outputs(self) -> list[str]:
        """The columns that it adds, in lower case."""
        return [name.lower() for name in self.params.get("outputCols") or [self.params["outputCol"]]]

    @property
    def keeps(self) -> bool:
        """Whether it takes invalid values."""
        return self.params.get("handleInvalid") == "keep"


def unknown_stage(name: str) -> ArgumentError:
    """Return the error for a stage that can't be run without Spark."""
    return ArgumentError(
        f"the pipeline has the stage {name}, which needs Spark. Without Spark, a pipeline may have StringIndexer, "
        "OneHotEncoder, VectorAssembler and StandardScaler, and then one classifier or regression of sparkps"
    )


def predictor_of(stages: Sequence[Stage | Predictor]) -> Predictor:
    """Return the last stage, made to derive its columns as the others would."""
    earlier = [stage for stage in stages if isinstance(stage, Stage)]
    model = stages[-1] if stages else None
    if not isinstance(model, Predictor) or len(earlier) < len(stages) - 1:
        raise ArgumentError(
            "without Spark, a pipeline must have one classifier or regression of sparkps, as its last stage"
        )
    features = model.features
    derived = {}
    for column in features.columns:
        slot_names = features.slots[column.position].names if column.position in features.slots else features.names
        blocks = _Tracer(set(slot_names.values())).blocks_of(column.name, earlier, column.size)
        if blocks is not None:
            is_vector = blocks[0].slots is not None
            fits = is_vector == isinstance(column.kind, VectorKind)
            fits &= not is_vector or sum(block.slots or 0 for block in blocks) == column.size
            require(fits, f"the pipeline's stages don't make {column.what} as its model has learned it")
            derived[column.position] = tuple(blocks)
    return replace(model, features=replace(features, derived=derived))


class _Tracer:
    """Follows a column back through the stages. `slot_names` are those that the model knows of its vector."""

    def __init__(self, slot_names: set[str]) -> None:
        self._slot_names = slot_names

    def blocks_of(self, name: str, stages: list[Stage], size: int | None) -> list[Block] | None:
        """Return the blocks of a column that a stage makes, or else None. `size` is a vector's, if that is known."""
        tracers: dict[str, Callable[[Stage, int, list[Stage], int | None], list[Block]]] = {
            INDEXER: self._indexed,
            ENCODER: self._encoded,
            ASSEMBLER: self._assembled,
            SCALER: self._scaled,
        }
        for number, stage in reversed(list(enumerate(stages))):
            if name.lower() in stage.outputs:
                return tracers[stage.kind](stage, stage.outputs.index(name.lower()), stages[:number], size)
        return None

    def _indexed(self, stage: Stage, place: int, earlier: list[Stage], size: int | None) -> list[Block]:
        name = stage.inputs[place]
        if self.blocks_of(name, earlier, None) is not None:
            raise unknown_stage(f"StringIndexer on {name!r}, the output of another stage")
        return [Block(name, LABELS, (Index(name, tuple(stage.learned["labelsArray"][place]), stage.keeps),))]

    def _encoded(self, stage: Stage, place: int, earlier: list[Stage], size: int | None) -> list[Block]:
        name = stage.inputs[place]
        (block,) = self.blocks_of(name, earlier, None) or [Block(name, NUMBER)]
        categories = stage.learned["categorySizes"][place]
        slots = categories + stage.keeps - bool(stage.params["dropLast"])
        return [block.then(OneHot(block.name, categories, slots, stage.keeps), slots)]

    def _scaled(self, stage: Stage, place: int, earlier: list[Stage], size: int | None) -> list[Block]:
        (name,) = stage.inputs
        size = len(stage.learned["std"])
        shifts = list(stage.learned["mean"]) if stage.params["withMean"] else [0.0] * size
        factors = [1 / std if std else 0.0 for std in stage.learned["std"]] if stage.params["withStd"] else [1.0] * size
        scaled = []
        first = 0
        for block in self.blocks_of(name, earlier, size) or [Block(name, VECTOR, (), size, size)]:
            own = slice(first, first + (block.slots or 0))
            scaled.append(block.then(Scale(tuple(shifts[own]), tuple(factors[own])), block.slots))
            first = own.stop
        return scaled

    def _assembled(self, stage: Stage, place: int, earlier: list[Stage], size: int | None) -> list[Block]:
        """A saved assembler doesn't say which of its raw inputs are vectors, so the size of its output must."""
        inputs = stage.inputs
        found = [self.blocks_of(name, earlier, None) for name in inputs]
        least = sum(1 if block.slots is None else block.slots for own in found for block in own or [Block("", NUMBER)])
        if size is not None and size > least:
            raw = [number for number, own in enumerate(found) if own is None and inputs[number] not in self._slot_names]
            if len(raw) != 1:
                raise unknown_stage(f"VectorAssembler of {inputs}, with vectors whose sizes it hasn't saved")
            found[raw[0]] = [Block(inputs[raw[0]], VECTOR, (), 1 + size - least, 1 + size - least)]
        blocks = [block for name, own in zip(inputs, found, strict=True) for block in own or [Block(name, NUMBER)]]
        return [block.then(AsSlot(block.name, stage.keeps), 1) if block.slots is None else block for block in blocks]
