"""A predictor as an ONNX graph: its columns' encodings, then its scorer, and then its outputs."""

from sparkps.export.models import inexpressible
from sparkps.export.onnx import linear, outputs, trees
from sparkps.export.onnx.columns import Columns
from sparkps.export.onnx.graph import ONNX, Graph
from sparkps.learn.linear.scorer import LinearScorer
from sparkps.learn.predictor import Predictor
from sparkps.learn.trees.forest import Forest


def serialized(predictor: Predictor) -> bytes:
    """Return the content of the predictor's ONNX file."""
    scorer = predictor.scorer
    if predictor.parts:
        raise inexpressible(ONNX, "a model in part files, which is larger than the driver")
    graph = Graph()
    columns = Columns(graph, predictor.features)
    if isinstance(scorer, Forest):
        margins = trees.margins(scorer, columns)
    elif isinstance(scorer, LinearScorer):
        margins = linear.margins(scorer, columns)
    else:
        raise inexpressible(ONNX, f"a model of the kind {scorer.kind!r}")
    outputs.add(predictor, margins if columns.offsets is None else margins + columns.offsets.column())
    return graph.serialized()
