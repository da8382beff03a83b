"""Learning a continuous action from models of the loss, checked on held-out rows."""
