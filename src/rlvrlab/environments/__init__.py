"""Environments with more than one turn."""
