"""Hidden Markov models. Nothing here knows of networks."""
