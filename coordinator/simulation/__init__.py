"""Whole fleets on one machine: as processes over MQTT, or in memory."""
