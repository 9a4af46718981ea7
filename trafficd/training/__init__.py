"""From labelled examples to a model, and its scores."""
