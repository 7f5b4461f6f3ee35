"""`kubectl green demo`: a tour of the scheduler, in scenes, on the sandbox."""
