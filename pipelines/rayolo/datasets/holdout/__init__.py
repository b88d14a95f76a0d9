"""Which images train and which validate. Related images stay together, and none moves as others arrive."""
