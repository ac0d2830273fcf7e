"""Published and tiny shapes of the families that differ much from Llama."""
