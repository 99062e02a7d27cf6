"""All that knows of Dask. It is imported only for Dask input."""
