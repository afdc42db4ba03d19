"""Scoring a pipeline of pyspark.ml without Spark: its stages become steps of the last stage's encoding."""
