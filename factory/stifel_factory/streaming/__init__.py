"""Shuffled, resumable reading. Numbers stay the strings that they are in the shards."""
