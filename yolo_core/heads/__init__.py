"""Detection heads. Each owns its layers, decoding, label assignment and losses."""
