"""What poses are for: angles, activity, heat load and comparison."""
