"""What algorithms share: reward streams, advantages, minibatches, losses, Adam and phases."""
