"""Mail to users: the digest of their findings, and the card at a job's end."""
