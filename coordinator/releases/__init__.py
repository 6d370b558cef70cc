"""Staged rollout of models, with gates and rollback."""
