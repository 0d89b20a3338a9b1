"""Convolutions and their filter gradients. A transposed one has become an ordinary one before it gets here."""
