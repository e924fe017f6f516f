"""The mixed Markov random field, built from the discrete and the continuous block."""
