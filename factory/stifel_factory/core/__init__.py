"""Recipes, ranges, keyed randomness, digit arithmetic and errors. Imports no other layer."""
