"""Choosing what a model looks at."""
