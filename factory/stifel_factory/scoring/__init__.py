"""Scoring: a predictor, rows and a task give typed scores. Training and evaluation both call it."""
