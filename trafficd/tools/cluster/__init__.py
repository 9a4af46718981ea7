"""Independent captures on a Dask cluster.

A task writes nothing. It returns its records, which the client writes once, so it may be run again after a
worker's death and nothing is doubled. In this package a *worker* is one of Dask's processes.
"""
