"""The rules `math` and `json`, whose libraries a reply can hang, and which therefore run in a child process."""
