"""The methods, one to a file, and the contract that they meet."""
