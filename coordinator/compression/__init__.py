"""Decides, from released sums alone, how little can travel each way."""
