"""The errors that users can cause."""


class JferError(Exception):
    """A mistake in the user's input. The message names the cause and the remedy.

    The command line prints the message alone, and ends with status 2.

    Examples:
        >>> import jfer
        >>> try:
        ...     jfer.load_dataset({"label": ["happy"]})
        ... except jfer.JferError as error:
        ...     print(error)
        arrays must hold exactly one of features, flow, image, frames. It holds: label.
    """


class UnusableSampleError(JferError):
    """One sample cannot be used; a run lists it and goes on with the others."""
