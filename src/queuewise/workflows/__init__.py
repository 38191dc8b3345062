"""Where the readers, the store, the analyses and the views meet. Each command is one function here."""
