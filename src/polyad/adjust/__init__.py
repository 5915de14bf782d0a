"""Offsets and optimal scaling: steps that change the working data while any model is fitted."""
