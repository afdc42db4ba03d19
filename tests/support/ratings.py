"""Small ratings, and ALS on threads."""

import numpy as np
import pyarrow as pa

import sparkps as ps
from sparkps.learn.als.ids import IdColumn
from sparkps.learn.model_limit import NO_LIMIT
from sparkps.learn.trainer import Resources
from sparkps.ml import ALS, ALSModel

QUICK = {"rank": 5, "maxIter": 3}
_TYPES = {pa.int32(): "int", pa.int64(): "bigint"}


def table(rows, users=300, items=100, seed=0):
    """Return ratings that follow three factors. Low ids are the commonest, and a pair may repeat."""
    truth, draw = np.random.default_rng(0), np.random.default_rng(seed + 1)
    tastes, traits = 2 * truth.random((users, 3)) - 1, 2 * truth.random((items, 3)) - 1
    user, item = ((count * draw.random(rows) * draw.random(rows)).astype(np.int64) for count in (users, items))
    rating = 3 + (tastes[user] * traits[item]).sum(axis=1) + draw.random(rows) - 0.5
    return pa.table({"user": user, "item": item, "rating": rating.astype(np.float32)})


def with_strings(rated):
    """Return the same ratings, with the ids as text."""
    return rated.cast(pa.schema({"user": pa.string(), "item": pa.string(), "rating": pa.float32()}))


def fit(rated, workers=1, initial=None, store=None, limit=NO_LIMIT, spy=None, checkpoints=None, **params):
    """Return the model and its losses. `store` has the store's options, and `spy` is called with each worker."""
    estimator = ALS(**QUICK | params, initialModel=initial and ALSModel.from_predictor(initial, "initial"))
    types = {name: rated[name].type for name in ("user", "item")}
    trainer = estimator._trainer([IdColumn(name, _TYPES.get(own, str(own))) for name, own in types.items()])
    with ps.ParameterStore(**store or {}) as opened:
        training = trainer.start(opened, Resources(model_limit=limit))

        def work(worker, batches):
            if spy:
                spy(worker)
            return training.work(worker, batches)

        model, history = training.collect(opened.run(rated, work, workers, checkpoint_dir=checkpoints))
    return model, history["loss"]


def factors(model):
    """Return the users' factors and the items', each as a dict by id."""
    tables = model.user_factors, model.item_factors
    return [{row["id"]: np.array(row["features"]) for row in own.to_pylist()} for own in tables]


def rmse(model, rated):
    """Return the error on the rows whose user and item the model knows."""
    return np.sqrt(np.nanmean((model.predict(rated) - np.asarray(rated["rating"])) ** 2))


def movielens(frame):
    """Return the training rows in a random order, and every fifth row for testing."""
    rated = pa.table({"user": frame.userId, "item": frame.movieId, "rating": frame.rating})
    held = np.arange(len(rated)) % 5 == 0
    return rated.take(np.random.default_rng(0).permutation(np.flatnonzero(~held))), rated.filter(held)
