"""Who asks, for which period and with which filters, and the one reader that gives them those jobs."""
