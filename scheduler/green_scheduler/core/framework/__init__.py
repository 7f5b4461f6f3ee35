"""What plugins and controllers are built on: the phases of a scheduling cycle, and what runs them."""
