"""Opens model files, and converts values for their inputs."""
