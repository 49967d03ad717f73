"""The spec: its schema, its parser, and the changes that `try` kept."""
