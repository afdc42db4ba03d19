"""Shards in the workers: each worker holds one, and a step is a collective that the workers run among themselves."""
