"""What the readers of all formats share: from paths to text, to blocks, to checked values."""
