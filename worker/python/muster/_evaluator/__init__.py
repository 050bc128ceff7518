"""Runs a rank's Python metrics and saves its files, in forks of the rank: its evaluators."""
