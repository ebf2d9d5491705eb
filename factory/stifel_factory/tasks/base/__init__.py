"""The base classes of tasks, generators, predictors and scores, and their registries."""
