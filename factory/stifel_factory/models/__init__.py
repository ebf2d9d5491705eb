"""The kinds of model, their training, and the one folder format that they share."""
