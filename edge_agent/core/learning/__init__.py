"""What a device does with a round's model: the rule that gives its update, and any model of its own."""
