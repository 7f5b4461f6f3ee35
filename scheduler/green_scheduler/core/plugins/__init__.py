"""The rules of scheduling. Each has one file or folder, with all its phases."""
