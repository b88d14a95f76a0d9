"""What is stored of a run: its folder and its spec. Training writes them, and the registry reads them."""
