"""What the command line tells the device's owner."""
