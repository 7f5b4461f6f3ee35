"""What every program of green-scheduler agrees on."""
