"""Baselines and model families behind one interface, calibration, and the decision policy."""
