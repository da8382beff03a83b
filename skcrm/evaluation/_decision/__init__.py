"""What a policy does, and whether it pays, for the person who has to decide."""
