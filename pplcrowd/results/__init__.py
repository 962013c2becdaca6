"""The one result type, its tables, its ArviZ groups and its folder."""
