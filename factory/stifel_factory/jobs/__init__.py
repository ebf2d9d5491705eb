"""Build, verify, import and export: plain functions per shard, run in process or on Dask."""
