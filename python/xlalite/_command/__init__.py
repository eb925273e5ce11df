"""The xlalite command."""
