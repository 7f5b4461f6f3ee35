"""What a node draws, and from which grid."""
