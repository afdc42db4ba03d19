"""Which of Spark's messages for a failed task call for another try."""

import pytest

from sparkps.errors import LostError, WorkerError
from sparkps.spark.cluster.failures import classify


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("java.net.SocketException: Socket is closed\n\tat java.base/java.net.Socket.getInputStream", LostError),
        ("java.net.SocketException: Connection reset", LostError),
        ("org.apache.spark.SparkArithmeticException: [DIVIDE_BY_ZERO] Division by zero", WorkerError),
    ],
)
def test_only_a_lost_connection_is_worth_another_try(message, kind):
    assert type(classify(None, None, message, shards_reached=False)) is kind
