"""How summed updates move the model: one file for each published algorithm."""
