"""What several kinds of destination have in common. Nothing here is a destination itself."""
