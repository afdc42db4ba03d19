"""From a scorer's margins to a graph's outputs: by the link, or by the calibration, the classes and the thresholds."""

import math

import numpy as np

from sparkps.export.models import inexpressible
from sparkps.export.onnx.graph import ONNX, Tensor
from sparkps.learn.calibration.maps import Calibration, Polyline
from sparkps.learn.data.classes import ABSENT_MARGIN
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.links import SERIES_BELOW, TERMS, PowerLink
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.predictor import Predictor
from sparkps.learn.scorer import Scorer
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.losses import IDENTITY
from sparkps.learn.trees.losses.log_link import LOG


def add(predictor: Predictor, margins: Tensor) -> None:
    """Add the outputs that `Predictor.output_columns` has, given the scorer's margins with any offset."""
    graph = margins.graph
    if not predictor.learned:
        graph.output("prediction", _means(predictor.scorer, margins.columns(0)), np.float64)
        return
    if predictor.calibration is not None:
        margins = _calibrated(predictor.calibration, margins)
    layout = predictor.layout
    is_binary = predictor.scorer.outputs == 1
    learned = (margins * 0.0).then(margins, axis=1) if is_binary else margins
    order = np.full(len(layout.classes), len(layout.learned))
    order[layout.positions] = np.arange(len(layout.learned))
    absent = margins.columns([0]) * 0.0 + (-math.inf if is_binary else ABSENT_MARGIN)
    by_class = learned.then(absent, axis=1).columns(order)
    probability = by_class.op("Softmax")
    if is_binary:
        negative, positive = layout.pair
        positions = ((-margins if layout.flipped else margins).columns(0) > predictor.cut()).choose(positive, negative)
    elif predictor.thresholds is None:
        positions = by_class.op("ArgMax", axis=1, keepdims=0)
    else:
        ratios = probability / np.array(layout.thresholds(predictor.thresholds))
        positions = ratios.is_nan().choose(math.inf, ratios).op("ArgMax", axis=1, keepdims=0)
    labels = predictor.label_values()
    graph.output("prediction", positions.rows_in(labels) if layout.are_doubles else positions.cast(float), np.float64)
    graph.output("probability", probability, np.float64, [len(labels)])
    if not layout.are_doubles:
        graph.output("predictedLabel", positions.rows_in(labels), labels.dtype)


def _calibrated(calibration: Calibration, margins: Tensor) -> Tensor:
    inputs = margins * float(calibration.scaling.scale) + calibration.scaling.shifts.astype(np.float64)
    if len(calibration.maps) > 1:
        inputs = inputs.op("LogSoftmax")
    first, *others = (_mapped(line, inputs.columns([output])) for output, line in enumerate(calibration.maps))
    return first.then(*others, axis=1)


def _mapped(line: Polyline, values: Tensor) -> Tensor:
    inputs, outputs = (np.asarray(knots, np.float64) for knots in line)
    inside = values.op("Clip", inputs[0], inputs[-1])
    left = inside.count_below(inputs[1:-1])
    return left.rows_in(outputs) + left.rows_in(np.diff(outputs) / np.diff(inputs)) * (inside - left.rows_in(inputs))


def _means(scorer: Scorer, margins: Tensor) -> Tensor:
    if isinstance(scorer, GLMScorer):
        return _of_family(scorer.family, margins)
    link = scorer.link if isinstance(scorer, Forest) else IDENTITY
    if link not in (IDENTITY, LOG):
        raise inexpressible(ONNX, f"the link {link.name!r}")
    return margins if link == IDENTITY else margins.op("Exp")


def _of_family(family: Family, margins: Tensor) -> Tensor:
    link = family.link
    if isinstance(link, PowerLink):
        means = margins.op("Exp") if link.exponent == 0 else margins.op("Pow", 1 / link.exponent)
    elif link.name == "logit":
        means = 1.0 / ((-margins).op("Exp") + 1.0)
    elif link.name == "cloglog":
        means = -(-margins.op("Exp")).op("Exp") + 1.0
    else:
        means = _normal_distribution(margins)
    return means.is_nan().choose(0.0, means).op("Clip", *family.prediction_range)


def _normal_distribution(values: Tensor) -> Tensor:
    """Return it as `learn.glm.links` computes it, since onnxruntime has Erf only for float32."""
    sizes = values.op("Abs")
    densities = (sizes * sizes * -0.5).op("Exp") / math.sqrt(2 * math.pi)
    squares = sizes * sizes
    sums = sizes * 0.0 + 1.0
    fractions = sizes
    for term in range(TERMS, 0, -1):
        sums = sums * squares / float(2 * term + 1) + 1.0
        fractions = sizes + float(term) / fractions
    tails = (sizes > SERIES_BELOW).choose(densities / fractions, -densities * sizes * sums + 0.5)
    return (values < 0.0).choose(tails, -tails + 1.0)
