"""Generalized linear models: their families and links, and their trainer."""
