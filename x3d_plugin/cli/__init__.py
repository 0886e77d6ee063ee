"""The `x3d` command. Each module adds its parser, and imports what it needs only when run."""
