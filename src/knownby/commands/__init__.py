"""One module for each command, from a `CommandContext` to a typed result."""
