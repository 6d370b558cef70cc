"""Carries packets between endpoints: over MQTT, or in memory."""
