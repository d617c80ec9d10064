"""The motion of a face's skin through a recording, and the pulses in it that expressions make."""
