"""Runs a rank's Python metrics and saves its files, in a child process: the evaluator."""
