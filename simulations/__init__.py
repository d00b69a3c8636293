"""Runs the mesh in virtual time."""
