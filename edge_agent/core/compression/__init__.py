"""Real numbers to narrow integers that still add up under masks, and back."""
