"""Synthetic traffic for the anomaly detector. All of it is written to capture files; none is ever sent."""
