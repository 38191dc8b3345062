"""Jobs' use of CPUs, memory and GPUs over time: fetch it, store it, and read it back."""
