"""One file for each published algorithm, under the name that a task gives it."""
