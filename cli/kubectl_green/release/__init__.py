"""`kubectl green release`: start waiting pods now, with the scheduler or without it."""
