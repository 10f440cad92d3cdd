"""Between a model's files and a network, both ways."""
