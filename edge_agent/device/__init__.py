"""The device's part in the protocol. It opens no socket, and reads a clock only to time its work."""
