"""`ps.train`: the loop of `sparkps.learn.loop`, joined to a store and to Spark."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparkps.errors import require
from sparkps.learn.loop.trainable import ArrayModel
from sparkps.spark.parameter_store import ParameterStore
from sparkps.store.clock import Consistency
from sparkps.store.codec import Codec
from sparkps.store.optim import SGD, Optimizer
from sparkps.training.callbacks import Epoch
from sparkps.training.fitting import TrainResult, fit
from sparkps.training.preparing import Columns

__all__ = ["Epoch", "TrainResult", "train"]


def train(
    df: Any,
    model: Mapping[str, Any],
    gradient: Callable[..., Any],
    *,
    features: Columns | Mapping[str, Columns] = "features",
    label: Columns | Mapping[str, Columns] | None = "label",
    sparse: bool = False,
    hash_strings: bool = False,
    categorical: Sequence[str] = (),
    text: Sequence[str] = (),
    validation: Any = None,
    evaluate: Callable[..., Mapping[str, float]] | None = None,
    early_stopping: int | None = None,
    monitor: str = "loss",
    monitor_mode: str | None = None,
    callbacks: Sequence[Callable[[Epoch], object]] = (),
    resume: TrainResult | None = None,
    optimizer: Optimizer | None = None,
    max_grad_norm: float | None = None,
    epochs: int = 1,
    batch_size: int = 64,
    consistency: Consistency | None = None,
    frequency: str | int = "batch",
    model_averaging: bool = False,
    reduce: str = "mean",
    scheme: str | None = None,
    shuffle: bool = True,
    codec: Codec | None = None,
    seed: int = 0,
    num_workers: int | None = None,
    num_shards: int | None = None,
    placement: str = "auto",
    store: ParameterStore | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
) -> TrainResult:
    """Train a model of your own, a dict of named arrays, with a function that gives its gradient.

    Each worker takes `batch_size` of its rows at a time, calls `gradient`, and exchanges with the store. Training goes
    on after a lost worker. docs/training-loop.md has more.

    Args:
        df: A DataFrame; or a pair of arrays `(X, y)`, for which the workers are threads and no Spark is needed.
        model: The first values of the parameters, by name. It isn't changed.
        gradient: A function of `(model, features, labels)`. It returns the batch's mean gradient by name, or
            `(loss, that dict)`. An entry is an array of the parameter's shape, `(rows, values)` for some rows only, or
            None.
        features: A column, a list of columns to put side by side, or a dict of either. A date or a timestamp gives its
            trend and its calendar's parts as numbers. An array of strings or a map gives `Bags`.
        label: A column, a list of columns, a dict of either, or None if there is no label.
        sparse: Whether vectors come as scipy CSR matrices, and not as dense arrays.
        hash_strings: Whether strings reach the model as the int64 keys that `ps.string_keys` gives. They must then be
            an input of their own, or in a list of only strings and integers. Otherwise strings are refused.
        categorical: The columns of `features` whose numbers are ids. Each id reaches the model as an int64, and arrays
            of ids, of any lengths, as `Bags`.
        text: The columns of `features` that hold prose. Its words and word pairs reach the model as `Bags`.
        validation: Rows for `evaluate`, as a DataFrame or a pair of arrays.
        evaluate: A function of `(model, features, labels)`. After each epoch it gets all rows of `validation`, and
            returns numbers by name.
        early_stopping: With a number n, training stops when n epochs in a row bring no better score, and the best
            model is kept.
        monitor: The name of that score, among those of `evaluate`.
        monitor_mode: Whether a lower score is better, "min", or a higher one, "max". Only "loss" can do without it.
        callbacks: Functions that the driver calls after each epoch, with a `ps.Epoch`.
        resume: An earlier result to go on from, with its values, its optimizer's state and its history. The values of
            `model` aren't used.
        optimizer: One from `ps.optim`. The default is SGD with a rate of 0.01.
        max_grad_norm: A gradient whose norm, over all parameters together, is larger than this is scaled down to it.
        epochs: The number of passes over the rows. With `resume`, the number of further ones.
        batch_size: The rows in one worker's batch.
        consistency: `ps.BSP()`, which is the default, `ps.SSP(k)` or `ps.ASP()`.
        frequency: How often a worker exchanges with the store: every "batch", every "epoch", or every so many batches.
        model_averaging: Whether each worker runs the optimizer itself, and the workers' models are averaged. Otherwise
            workers push their gradients, and the shards run the optimizer.
        reduce: Whether the optimizer gets the "mean" or the "sum" of the workers' gradients.
        scheme: How the rows go to the workers: "contiguous", "round_robin", "random", or "overlap" for all rows to
            each. None leaves them where they are, if they are well mixed.
        shuffle: Whether a worker takes its rows in a new random order in each epoch.
        codec: One from `ps.codec`, which compresses the pushes.
        seed: The seed of the shuffles and of the "random" scheme.
        num_workers: By default it follows the size of the data and the task slots. For arrays it is one.
        num_shards: By default it follows the number of workers.
        placement: Where the shards live, as in `ParameterStore`. On a DataFrame, "auto" takes "workers" under BSP
            without backups, unless you set `num_shards` or the model has keyed tables.
        store: An open `ParameterStore` to use, in place of `num_shards` and `placement`.
        checkpoint_dir: A path that the driver and all executors share, as Spark reads it. With it, the same call
            in a new application resumes.

    Returns:
        The trained model, with its history and a summary of the fit.

    Examples:
        >>> import numpy as np
        >>> import sparkps as ps
        >>> def gradient(model, x, y):
        ...     error = x @ model["w"] - y
        ...     return np.mean(error**2), {"w": 2 * x.T @ error / len(y)}
        >>> x = np.random.default_rng(0).standard_normal((512, 2))
        >>> y = x @ [3.0, -1.0]
        >>> result = ps.train((x, y), {"w": np.zeros(2)}, gradient, optimizer=ps.optim.SGD(0.2), epochs=5)
        >>> result.model["w"].round(2).tolist()
        [3.0, -1.0]
    """
    require((validation is None) == (evaluate is None), "give validation and evaluate together, or neither")
    options = {**locals(), "optimizer": SGD() if optimizer is None else optimizer}
    return fit("train", ArrayModel(model, gradient, evaluate), df, options)
