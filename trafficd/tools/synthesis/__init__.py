"""Test traffic drawn from a model."""
