"""Logic that devices and the coordinator share. It does no I/O: time and randomness are passed in."""
