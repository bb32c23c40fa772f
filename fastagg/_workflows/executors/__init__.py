"""Where tasks run: on this machine, on Dask or on Spark."""
