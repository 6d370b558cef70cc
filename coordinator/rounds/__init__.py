"""Rounds: choosing devices, the phases and their deadlines, and what a finished sum does."""
