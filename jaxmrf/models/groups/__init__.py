"""Several groups of discrete data: a shared network, and how each group differs from it."""
