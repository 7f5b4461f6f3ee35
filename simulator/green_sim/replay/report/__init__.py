"""Describes a comparison to people: `study` puts it into words, and `page` draws it as one HTML file."""
