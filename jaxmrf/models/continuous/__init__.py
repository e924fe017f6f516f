"""The continuous variables of a network: their precision matrix, its priors and its updates."""
