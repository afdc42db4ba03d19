"""The losses that trees minimize, a class for each.

To add one, write a subclass of `RowLoss` in the module of its kind, decorate it with `@register`, and add its name to
the choices of `lossType` in `sparkps/ml/trees.py`. If it needs a new `LinkFunction`, define that beside it. Forests
then save and apply it.
"""

from sparkps.learn.trees.losses import classes, log_link, residuals  # noqa: F401  Importing them registers their losses.
from sparkps.learn.trees.losses.base import (
    IDENTITY,
    LINKS,
    LOSSES,
    LinkFunction,
    Loss,
    RowLoss,
    TrainingRows,
    loss_named,
    register,
)

__all__ = ["IDENTITY", "LINKS", "LOSSES", "LinkFunction", "Loss", "RowLoss", "TrainingRows", "loss_named", "register"]
