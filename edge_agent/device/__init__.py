"""The device's part in the protocol. It opens no socket and reads no clock."""
