"""Calibration: the maps that correct a classifier's margins, and how they are fitted."""
