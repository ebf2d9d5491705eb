"""LightGBM on triples or on the pendulum."""
