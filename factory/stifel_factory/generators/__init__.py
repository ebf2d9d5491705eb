"""Generators turn a recipe and a range into an Arrow table."""
