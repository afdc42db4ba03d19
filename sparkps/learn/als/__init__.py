"""Alternating least squares: training it through the store, and recommending from its factors."""
