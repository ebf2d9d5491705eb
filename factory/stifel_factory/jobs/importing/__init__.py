"""`import`: a user's file to records, records to exact rows, rows to a dataset."""
