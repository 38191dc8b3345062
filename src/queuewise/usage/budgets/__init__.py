"""How much of an account's budget is left, and when it will run out."""
