"""Running a chat template safely, and learning from probes how it writes turns, reasoning and tool calls."""
