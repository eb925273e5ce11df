"""The published figures: `measure` writes docs/figures.json, and `pages` puts it into the README and the manual."""
