"""Read-only pages, a JSON API and metrics, and the same charts as a file that opens offline."""
