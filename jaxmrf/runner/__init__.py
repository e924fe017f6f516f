"""Run chains: their starts, their iterations, and their chunks on threads or devices."""
