"""Queries: what an analyst asks, and gathering the answers over rounds."""
