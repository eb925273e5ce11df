"""Exports the pretrained MiniLM of sentence_embeddings.py, for embeddings.c. The argument is the folder."""

import sys

import xlalite
from sentence_embeddings import load

if __name__ == "__main__":
    model, _ = load()
    xlalite.export(model, sys.argv[1], name="minilm")
