"""The fuzzy learners, and the losses, optimizers and histograms that they share."""
