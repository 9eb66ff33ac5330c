"""TSHDC: 2D to 3D lifting."""
