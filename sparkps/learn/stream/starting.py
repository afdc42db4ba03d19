"""Beginning a stream's checkpoint, going on from one, and reading one that another process writes."""

from collections.abc import Callable
from typing import Any, TypeVar

from sparkps.errors import ArgumentError, DataError, StorageError
from sparkps.learn.data.features import Features
from sparkps.learn.predictor import Predictor
from sparkps.learn.stream.files import StreamFiles
from sparkps.learn.stream.limits import Limits
from sparkps.learn.stream.state import StreamState

Result = TypeVar("Result")
_READS = 5
# What a restart's features must share with the checkpoint's, and what users call that.
_SAME_FEATURES = {
    "names": "the features' names",
    "text": "the columns' types",
    "kinds": "the columns' types, categoricalCols or textCols",
    "lowercase": "lowercaseCols",
    "slots": "the slots of a vector",
    "nominal": "the categories that an indexer has numbered",
}


def earlier_state(files: StreamFiles) -> StreamState | None:
    """Return the state to go on from, without its table. None means that the stream has nothing to keep yet."""
    head = _patiently(files.read_head)
    files.require_both_halves(head.batch if head else -1)
    state = head and StreamState.of_head(head)
    return state if state and (state.outline or state.progress.batch >= 0) else None


def require_same(files: StreamFiles, state: StreamState, params: dict[str, Any], features: Features) -> None:
    """Refuse to go on from a state with Params or features under which it would mean something else."""
    old = state.features
    changes = [f"{name} was {was!r}" for name, was in state.params.items() if params.get(name) != was]
    if (old.vector is None) != (features.vector is None):
        changes.append(f"it learned from {'featuresCols' if old.vector is None else 'featuresCol'}")
    elif old.vector is None and old.column_names != features.column_names:
        changes.append(f"featuresCols was {old.column_names}")
    else:
        changes += [
            f"{what} differ" for name, what in _SAME_FEATURES.items() if getattr(old, name) != getattr(features, name)
        ]
    if changes:
        raise ArgumentError(
            f"{files.folder} holds another model: {changes[0]}. Restart it as it was, or use a new checkpointDir, "
            "which may have this one's latestModel() as its initialModel"
        )


def begin(
    files: StreamFiles, params: dict[str, Any], features: Features, initial: Predictor | None, limits: Limits
) -> None:
    """Write the state before the first batch, in a folder that was claimed."""
    state = StreamState(params, features)
    if initial is not None:
        state.seed(initial, limits.min_count)
    state.commit(files, -1, limits)


def latest_model(files: StreamFiles) -> Predictor | None:
    """Return the model as of the latest batch that has counted."""
    return _patiently(lambda: StreamState.load(files)).model()


def latest_history(files: StreamFiles) -> list[dict[str, Any]]:
    """Return the history as of the latest batch that has counted."""
    return list(_patiently(files.require_head).tables["history"].to_pylist())


def _patiently(read: Callable[[], Result]) -> Result:
    """Read again if a file was missing, since a running query deletes those that its latest batch has outdated."""
    for _ in range(_READS - 1):
        try:
            return read()
        except (DataError, StorageError):
            continue
    return read()
