"""Tables as people keep them: sheets, headers and cells."""
