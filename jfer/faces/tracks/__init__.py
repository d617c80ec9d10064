"""Every face of a recording, followed through it and told apart from the others."""

from jfer.faces.tracks.track import Track, Tracks
from jfer.faces.tracks.tracking import Sighting, Tracker, find_tracks

__all__ = ["Sighting", "Track", "Tracker", "Tracks", "find_tracks"]
