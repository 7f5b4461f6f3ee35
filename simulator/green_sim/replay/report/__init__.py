"""A comparison told to people: its wording, and one HTML page. Start at `page`."""
