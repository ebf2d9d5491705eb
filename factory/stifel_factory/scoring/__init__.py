"""Predictors, the suites by scale, and the scores. Knows no kind of model."""
