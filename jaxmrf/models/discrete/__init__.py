"""The density of ordinal and Blume-Capel variables, and the algorithms that its likelihoods use."""
