"""The errors that users can cause."""


class JferError(Exception):
    """A mistake in the user's input. The message names the cause and the remedy."""


class UnusableSampleError(JferError):
    """One sample cannot be used; a run lists it and goes on with the others."""
