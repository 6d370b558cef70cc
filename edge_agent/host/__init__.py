"""What the agent and the coordinator both need from the machine that they run on."""
