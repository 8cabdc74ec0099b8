"""Finding and choosing codecs, and what they may be given: references and primed models."""
