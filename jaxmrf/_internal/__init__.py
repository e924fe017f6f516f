"""Utilities that are not part of the public API."""
