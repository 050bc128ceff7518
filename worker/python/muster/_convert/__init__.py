"""Converts a user's values to columns, or to JSON."""
