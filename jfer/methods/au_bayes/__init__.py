"""The au-bayes method."""
