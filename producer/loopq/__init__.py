"""A Redis queue for side effects."""
