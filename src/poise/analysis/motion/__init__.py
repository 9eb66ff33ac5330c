"""Joint angles, events and tempo of one person."""
