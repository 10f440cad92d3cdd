"""Text to token ids and back: formats, chat templates, length limits, and the parsing of replies."""
