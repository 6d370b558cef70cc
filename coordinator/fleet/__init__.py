"""Who belongs to the fleet, and how they are reached."""
