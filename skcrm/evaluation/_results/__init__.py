"""What `estimate_risk` and `compare` return, and how any result prints."""
