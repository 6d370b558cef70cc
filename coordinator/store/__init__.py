"""What the coordinator keeps: tables through SQLAlchemy, with models among their rows."""
