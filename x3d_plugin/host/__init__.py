"""All that knows Pointcept. Importing this package imports neither it nor PyTorch."""
