"""The methods that start from a pretrained vision transformer."""
