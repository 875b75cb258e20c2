"""What an author writes: the builder, its frozen steps, and the context that steps receive."""
