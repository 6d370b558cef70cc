"""Keys, and the certificates that tie them to a fleet."""
