"""Learning a linear model or a factorization machine from a stream, one micro-batch at a time."""
