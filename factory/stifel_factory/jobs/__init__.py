"""Build, verify, inspect, import and export: functions per shard, in process or on Dask."""
