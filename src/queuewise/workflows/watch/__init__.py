"""Find running jobs whose GPUs are idle, warn their users, and cancel them."""
