"""Job specs and wire types."""
