"""Secure aggregation: the coordinator learns the sum of the devices' vectors, and nothing else."""
