"""Methods that find expressions in whole recordings."""
