"""The compiled event loop and its parts. Each part is a named tuple of arrays with methods."""
