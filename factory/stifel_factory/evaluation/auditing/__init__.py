"""`audit`: the smallest input that a model gets wrong, or a proof that there is none."""
