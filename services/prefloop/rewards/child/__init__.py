"""A long-lived child process with limits on time, memory and output. It is no sandbox."""
