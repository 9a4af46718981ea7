"""Hidden Markov models. Nothing here knows of networks.

Profile HMMs label flows: `symbols`, `trellis` and `profile` define them; `fitting`, `mixture` and `discriminative`
train them; `bank` and `search` score them; and `sampling` draws from them. The reference is chapter 5 of Durbin, Eddy,
Krogh and Mitchison, "Biological Sequence Analysis" (1998), called Durbin below.

Ergodic HMMs detect anomalies: `ergodic`, and `ants` as another way to train them.

Throughout, t is a symbol's position, n a number of symbols, j a column, k a codeword, p a profile and c a class.
"""
