"""Models of the loss and of the logger, which estimates and learners build on."""
