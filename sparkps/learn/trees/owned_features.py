"""What a search for splits knows of the features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.learn.trees.binning import BinMapper
from sparkps.learn.trees.constraints import UNCONSTRAINED, Constraints


class OwnedFeatures(NamedTuple):
    """A run of a `BinMapper`'s features, such as those that one shard owns."""

    first: int  # the index of the first one in the mapper
    starts: Array
    features: Array
    categorical: Array
    zero_bins: Array
    directions: Array  # of the monotone constraints: 1, -1 or 0
    memberships: Array  # (features, words): a bit for each list of the interaction constraints that has the feature
    grouped: Array  # the feature's place among those whose categories are grouped, or -1

    @staticmethod
    def of(mapper: BinMapper, constraints: Constraints = UNCONSTRAINED, grouped: Sequence[int] = ()) -> "OwnedFeatures":
        """Return all features of the mapper. `grouped` has the indices of those whose categories are grouped."""
        features = mapper.features
        places = np.full(len(features), -1, np.int32)
        places[list(grouped)] = np.arange(len(grouped))
        return OwnedFeatures(
            first=0,
            starts=mapper.starts,
            features=features,
            categorical=mapper.categorical,
            zero_bins=mapper.zero_bins,
            directions=constraints.directions_of(features),
            memberships=constraints.memberships_of(features),
            grouped=places,
        )

    def within(self, first: int, stop: int) -> "OwnedFeatures":
        """Return the features whose indices in the mapper are from `first` up to `stop`."""
        own = slice(first - self.first, stop - self.first)
        return OwnedFeatures(first, self.starts[own.start : own.stop + 1], *(array[own] for array in self[2:]))
