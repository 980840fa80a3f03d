"""A Django site whose pages depend on the request in every way that it can find."""
