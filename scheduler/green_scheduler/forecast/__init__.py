"""Turns a grid source's answers into the forecast that the engine sees."""
