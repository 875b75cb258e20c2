"""What is in the folder, what was done before, and so what is due."""
