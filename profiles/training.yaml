# How the shipped model is trained. Burst sizes alone: they do not change with MTU or offload,
# and the gaps in our recordings are those of a wire with no delay.
training:
  features: [size]
