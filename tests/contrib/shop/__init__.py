"""Models with every kind of field, for the tests of querysets and of the admin action."""
