"""Convergence diagnostics of draws with shape (chain, draw, quantity)."""
