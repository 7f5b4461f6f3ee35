"""What is kept about each pod."""
