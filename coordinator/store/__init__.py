"""What the coordinator keeps: tables through SQLAlchemy, and model files beside them."""
