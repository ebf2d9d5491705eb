"""How a corpus becomes tokens, and the baselines that need no torch."""
