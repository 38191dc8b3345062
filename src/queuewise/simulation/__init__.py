"""Replay a history under scheduling policies. docs/simulation.md states the rules."""
