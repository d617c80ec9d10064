"""Videos, images and folders of frames, as clips."""
