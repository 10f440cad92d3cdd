"""The reward server, which scores text and samples replies over HTTP."""
