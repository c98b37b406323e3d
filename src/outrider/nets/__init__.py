"""Plain torch: encoders, memory, action distributions and the actor-critic that joins them."""
