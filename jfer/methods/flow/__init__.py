"""The methods that start from onset-to-apex optical flow."""
