"""Classifiers that scikit-learn fits, kept as plain arrays with a pure function to predict."""
