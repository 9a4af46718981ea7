# How the shipped model is trained, beyond the defaults.
training:
  max_profiles: 384  # more are no more accurate on its corpus, and slower
  hidden_units: 128
