"""What travels between a device and the coordinator, and how it gets there whole and private."""
