"""A module learns from tags, prose and timestamps, and `transform` reads them as training did."""

import numpy as np
import torch
from torch import nn

import sparkps as ps
import sparkps.torch


def test_a_module_learns_from_bags_and_keeps_the_time_zone_of_training(spark):
    class Sums(nn.Module):
        def __init__(self):
            super().__init__()
            self.terms = sparkps.torch.Embedding(1, init=ps.init.Normal(0, 0.01))
            self.times = nn.Linear(44, 1)

        def forward(self, at, items, note):
            result = self.times(at)
            for bags in (items, note):
                result = result.index_add(0, bags.rows, self.terms(bags.keys) * bags.values[:, None])
            return result

    rows = spark.range(960, numPartitions=1).selectExpr(
        "named_struct('at', timestamp_seconds(1700006400 + 3600 * id)) as trip",
        "if(id % 7 = 0, null, sequence(0, id % 5)) as items",
        "if(id % 11 < 5, 'Not good', 'good, not bad') as note",
        "if(id % 24 = 7, 3, 0) + if(id % 7 > 0 and id % 5 > 2, 2, 0) + if(id % 11 < 5, -1, 0) as label",
    )
    features = {"at": "trip.at", "items": "items", "note": "note"}
    options = {"categorical": ["items"], "text": ["note"], "optimizer": ps.optim.Adam(0.05), "epochs": 12}
    torch.manual_seed(0)
    module = sparkps.torch.train(rows, Sums(), nn.MSELoss(), features=features, **options).model
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        scored = sparkps.torch.transform(rows, module, features=features).select("output", "label").toPandas()
    finally:
        spark.conf.set("spark.sql.session.timeZone", before)
    np.testing.assert_allclose(np.concatenate(scored.output), scored.label, atol=0.2)
