"""The torch models, and the one loop that trains them."""
