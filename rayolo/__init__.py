"""rayolo"""
